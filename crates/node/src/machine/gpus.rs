//! The machine's GPUs, and which container has each.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use hawser_model::ContainerId;
use parking_lot::Mutex;
use rustix::thread::CapabilitySet;

use crate::local::entries;

pub(crate) struct Gpus {
    devices: Vec<String>,
    holders: Mutex<BTreeMap<String, ContainerId>>,
    can_hide: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Share {
    pub own: Vec<String>,
    /// Everyone else's, if the agent has the right to hide them.
    pub hidden: Vec<String>,
    /// For `CUDA_VISIBLE_DEVICES`. A machine without GPUs sets none.
    pub visible: Option<String>,
}

impl Gpus {
    pub fn find(listed: &[PathBuf]) -> io::Result<Self> {
        if let Some(missing) = listed.iter().find(|path| !path.exists()) {
            return Err(io::Error::other(format!("`gpu-devices`: there is no {}", missing.display())));
        }
        let devices = if listed.is_empty() { nvidias(Path::new("/dev"))? } else { listed.to_vec() };
        Ok(Self {
            devices: devices.iter().map(|it| it.to_string_lossy().into_owned()).collect(),
            holders: Mutex::default(),
            // It takes the right to mount, which even root lacks inside most containers.
            can_hide: rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN),
        })
    }

    pub fn count(&self) -> u64 {
        self.devices.len() as u64
    }

    /// With no device at all, GPUs are only counted, like any other named resource.
    pub fn check_offer(&self, offered: u64) -> io::Result<()> {
        match offered > self.count() && self.count() > 0 {
            true => Err(io::Error::other(format!("`gpus` is {offered}, and the machine has {}", self.count()))),
            false => Ok(()),
        }
    }

    pub fn take(&self, id: ContainerId, count: u64) -> io::Result<Share> {
        if self.devices.is_empty() {
            return Ok(Share::default());
        }
        let mut holders = self.holders.lock();
        let free = self.devices.iter().cloned().enumerate().filter(|(_, device)| !holders.contains_key(device));
        let (positions, own): (Vec<_>, Vec<_>) = free.take(count as usize).unzip();
        if (own.len() as u64) < count {
            return Err(io::Error::other(format!("it needs {count} GPUs, and only {} are free", own.len())));
        }
        holders.extend(own.iter().map(|device| (device.clone(), id)));
        let hidden = self.devices.iter().filter(|device| self.can_hide && !own.contains(device)).cloned().collect();
        // CUDA numbers the devices that it can open.
        let numbers = if self.can_hide { Vec::from_iter(0..own.len()) } else { positions };
        Ok(Share { own, hidden, visible: Some(Vec::from_iter(numbers.iter().map(usize::to_string)).join(",")) })
    }

    /// For a container that an earlier agent started.
    pub fn note_held(&self, id: ContainerId, devices: Vec<String>) {
        self.holders.lock().extend(devices.into_iter().map(|device| (device, id)));
    }

    pub fn give_back(&self, id: ContainerId) {
        self.holders.lock().retain(|_, holder| *holder != id);
    }
}

fn nvidias(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let number = |path: &Path| path.file_name()?.to_str()?.strip_prefix("nvidia")?.parse::<u32>().ok();
    let numbered = entries(folder)?.into_iter().filter_map(|path| Some((number(&path)?, path)));
    Ok(BTreeMap::from_iter(numbered).into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_numbered_devices_are_gpus() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["nvidia10", "nvidiactl", "nvidia2", "nvidia-uvm", "null"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        assert_eq!(nvidias(folder.path()).unwrap(), ["nvidia2", "nvidia10"].map(|it| folder.path().join(it)));
    }
}
