//! The executor for images. runc sets the container up in its cgroup, and exits, and the supervisor inherits it.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use hawser_api::stored::Image;
use rustix::mount::MountFlags;
use rustix::process::Pid;

use super::cgroup::Cgroup;
use super::runc_config::{self, ROOT};
use super::{Bounds, Enclosure, Interventions, Outputs, Reading, connect};
use crate::image::{self, Fetched};
use crate::local::make_private;
use crate::process::nodes_fault;
use crate::process::rights::as_agent;

/// Each container has runc's state to itself, so one name does for all.
const NAME: &str = "container";
const LOG: &str = "runc.log";
const PID: &str = "pid";

pub(super) struct Oci {
    cgroup: Cgroup,
    image: Image,
    gpus: Vec<String>,
    fetched: Fetched,
}

impl Oci {
    pub fn new(cgroup: Cgroup, image: Image, gpus: Vec<String>) -> io::Result<Self> {
        as_agent(|| {
            make_private(image.cache_folder.as_ref(), None).map_err(nodes_fault)?;
            let fetched = image::fetch(&image)?;
            stack(image.bundle_folder.as_ref(), &fetched)
                .map_err(|error| io::Error::other(format!("cannot mount the image's layers: {error}")))?;
            Ok(Self { cgroup, image, gpus, fetched })
        })
    }
}

/// Mounts the layers, under one that is the container's own to write.
fn stack(bundle: &Path, fetched: &Fetched) -> io::Result<()> {
    make_private(bundle, None)?;
    // The options must fit in a page, so the layers get short names, which are relative to this folder.
    std::env::set_current_dir(bundle)?;
    let mut lower = Vec::new();
    for (position, (layer, _)) in fetched.layers.iter().enumerate().rev() {
        // An image may have a layer twice, which the kernel refuses. The upper one hides the lower in any case.
        if !fetched.layers[position + 1..].iter().any(|(above, _)| above == layer) {
            symlink(layer, position.to_string())?;
            lower.push(position.to_string());
        }
    }
    ["upper", "overlay", ROOT].into_iter().try_for_each(fs::create_dir)?;
    fs::set_permissions("upper", Permissions::from_mode(0o755))?;
    let options = std::ffi::CString::new(format!("lowerdir={},upperdir=upper,workdir=overlay", lower.join(":")))?;
    Ok(rustix::mount::mount("overlay", ROOT, "overlay", MountFlags::NOSUID | MountFlags::NODEV, &*options)?)
}

fn runc(image: &Image) -> Command {
    let (mut runc, bundle) = (Command::new(&image.runc), Path::new(&image.bundle_folder));
    runc.env_clear().current_dir("/").gid(0).arg("--root").arg(bundle.join("state"));
    runc.args(["--log-format", "json", "--log"]).arg(bundle.join(LOG));
    runc
}

/// Removes runc's state, and the cgroups that it has made or joined.
pub(super) fn delete(image: &Image) {
    drop(
        runc(image)
            .args(["delete", "--force", NAME])
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status(),
    );
}

fn last_error(bundle: &Path) -> Option<String> {
    let log = fs::read_to_string(bundle.join(LOG)).ok()?;
    Some(serde_json::from_str::<serde_json::Value>(log.lines().last()?).ok()?["msg"].as_str()?.to_owned())
}

impl Enclosure for Oci {
    fn spawn(&mut self, command: &mut Command, outputs: &Outputs) -> io::Result<Pid> {
        let (user, bundle) = (runc_config::this_user()?, Path::new(&self.image.bundle_folder));
        let mut start = || {
            let config = runc_config::render(
                command,
                user.clone(),
                &self.image,
                &self.fetched,
                &self.gpus,
                self.cgroup.runc_path(),
            )?;
            fs::write(bundle.join("config.json"), config.to_string())?;
            self.cgroup.create().map_err(nodes_fault)?;
            let mut runc = runc(&self.image);
            runc.args(["run", "--detach", "--bundle"]).arg(bundle).arg("--pid-file").arg(bundle.join(PID)).arg(NAME);
            let status = connect(&mut runc, outputs)?.status().map_err(nodes_fault)?;
            let pid = status
                .success()
                .then(|| Pid::from_raw(fs::read_to_string(bundle.join(PID)).ok()?.trim().parse().ok()?));
            pid.flatten()
                .ok_or_else(|| io::Error::other(last_error(bundle).unwrap_or(format!("runc ended with {status}"))))
        };
        // Without its number, which would be taken for that of a program on the host.
        as_agent(&mut start).map_err(|error| io::Error::other(error.to_string()))
    }

    fn resize(&mut self, bounds: Bounds) {
        self.cgroup.resize(bounds);
    }

    fn read(&self) -> Reading {
        self.cgroup.read()
    }

    fn longest_rest(&self) -> Duration {
        self.cgroup.longest_rest()
    }

    fn interventions(&self) -> Interventions {
        self.cgroup.interventions()
    }

    fn take_alarm(&mut self) -> Option<OwnedFd> {
        self.cgroup.take_alarm()
    }

    fn forbid_forks(&self) {
        self.cgroup.forbid_forks();
    }

    fn clean_up(&mut self) {
        as_agent(|| delete(&self.image));
        self.cgroup.clean_up();
    }
}
