//! What runc is told: the container has no capability, and sees only its image, its own folders and its mounts.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::process::Command;

use hawser_api::stored::Image;
use rustix::fs::{major, minor};
use rustix::process::{getegid, geteuid, getgroups};
use serde_json::{Value, json};

use crate::image::Fetched;

pub(super) const ROOT: &str = "root";
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// It shares the machine's network, and runs as one of its accounts.
const MACHINES_FILES: [&str; 4] = ["/etc/hosts", "/etc/resolv.conf", "/etc/passwd", "/etc/group"];
/// What CUDA opens besides the GPUs themselves.
const GPU_CONTROLS: [&str; 3] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

pub(super) fn this_user() -> io::Result<Value> {
    let groups = Vec::from_iter(getgroups()?.into_iter().map(|it| it.as_raw()));
    Ok(json!({"uid": geteuid().as_raw(), "gid": getegid().as_raw(), "additionalGids": groups}))
}

fn text(word: &OsStr) -> io::Result<&str> {
    word.to_str().ok_or_else(|| io::Error::other(format!("{word:?} is not UTF-8, as all must be in an image")))
}

fn bind(source: &str, target: &str, options: &[&str]) -> Value {
    let options = [&["rbind", "nosuid"], options].concat();
    json!({"type": "bind", "source": source, "destination": target, "options": options})
}

pub(super) fn render(
    command: &Command,
    user: Value,
    image: &Image,
    fetched: &Fetched,
    gpus: &[String],
    cgroup: &str,
) -> io::Result<Value> {
    let arguments = [command.get_program()].into_iter().chain(command.get_args()).map(text);
    let mut environment = BTreeMap::from([("PATH", USUAL_PATH)]);
    environment.extend(fetched.environment.iter().filter_map(|it| it.split_once('=')));
    for (name, value) in command.get_envs() {
        environment.insert(text(name)?, text(value.unwrap_or_default())?);
    }

    let system = |kind: &str, target: &str, options: &str| json!({"type": kind, "source": kind, "destination": target, "options": Vec::from_iter(options.split(','))});
    let mut mounts = vec![
        system("proc", "/proc", "nosuid,nodev,noexec"),
        system("tmpfs", "/dev", "nosuid,mode=755,size=64k"),
        system("devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666"),
        // It counts as the container's memory, so it needs no size of its own.
        system("tmpfs", "/dev/shm", "nosuid,nodev,mode=1777"),
        system("sysfs", "/sys", "nosuid,nodev,noexec,ro"),
        system("cgroup", "/sys/fs/cgroup", "nosuid,nodev,noexec,ro"),
    ];
    mounts.extend(MACHINES_FILES.into_iter().filter(|it| Path::new(it).exists()).map(|it| bind(it, it, &["ro"])));
    // A cache is not there until something is fetched into it.
    for it in image.mounts.iter().filter(|it| Path::new(&it.source).exists()) {
        mounts.push(bind(&it.source, &it.target, if it.is_writable { &["nodev"] } else { &["nodev", "ro", "rro"] }));
    }
    let mut devices = vec![json!({"allow": false, "access": "rwm"})];
    for path in gpus.iter().map(String::as_str).chain(GPU_CONTROLS.into_iter().filter(|_| !gpus.is_empty())) {
        let Ok(device) = Path::new(path).metadata() else { continue };
        mounts.push(bind(path, path, &[]));
        if device.file_type().is_char_device() {
            let (major, minor) = (major(device.rdev()), minor(device.rdev()));
            devices.push(json!({"allow": true, "access": "rw", "type": "c", "major": major, "minor": minor}));
        }
    }

    Ok(json!({
        "ociVersion": "1.0.2",
        "root": {"path": ROOT},
        "mounts": mounts,
        "process": {
            "args": arguments.collect::<io::Result<Vec<_>>>()?,
            "env": Vec::from_iter(environment.iter().map(|(name, value)| format!("{name}={value}"))),
            "cwd": text(command.get_current_dir().unwrap_or(Path::new("/")).as_os_str())?,
            "user": user,
            "capabilities": {},
            "noNewPrivileges": true,
        },
        "linux": {
            "namespaces": [{"type": "mount"}, {"type": "pid"}, {"type": "ipc"}, {"type": "cgroup"}],
            "cgroupsPath": cgroup,
            "resources": {"devices": devices},
            "maskedPaths": ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list", "/sys/firmware"],
            "readonlyPaths": ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
        },
    }))
}
