//! A supervisor's own view of the file systems. It goes when the container does, however that ends.

use std::io;

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount_bind, mount_change, mount_remount};

/// What the machine mounts later still shows here, and nothing from here shows there.
pub(super) fn make_own() -> io::Result<()> {
    let made = unshare(CloneFlags::CLONE_NEWNS)
        .map_err(io::Error::from)
        .and_then(|()| Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?));
    made.map_err(|error| io::Error::other(format!("cannot make a mount namespace: {error}")))
}

/// Opening it is then refused. Unlike a cgroup's rules for devices, this is the same in both versions and without any.
pub(super) fn hide(device: &str) -> io::Result<()> {
    let hidden =
        mount_bind("/dev/null", device).and_then(|()| mount_remount(device, MountFlags::BIND | MountFlags::NODEV, ""));
    hidden.map_err(|error| io::Error::other(format!("cannot hide {device}: {error}")))
}
