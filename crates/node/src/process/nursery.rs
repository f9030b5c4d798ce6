//! The process from which supervisors are forked.
//!
//! Loading the binary anew would cost each of them a mebibyte of relocated data. Forked, they share it. The agent has
//! threads and secrets, so it cannot do the forking itself: the nursery has neither.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use fork::Fork;
use hawser_model::ContainerId;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use rustix::process::{WaitOptions, wait};

use super::folder::ContainerFolder;
use super::{CONTAINERS, SUPERVISOR_COMMAND, nodes_fault, not_started, supervisor};

const REAP_EVERY: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// The agent's handle. The nursery ends when this is dropped or the agent dies, and the supervisors go on.
pub(super) struct Nursery {
    hawser_path: PathBuf,
    data: PathBuf,
    socket: Mutex<Option<OwnedFd>>,
}

impl Nursery {
    pub fn new(hawser_path: PathBuf, data: PathBuf) -> Self {
        Self { hawser_path, data, socket: Mutex::default() }
    }

    /// The control pipe is open while it travels, so from here on the container counts as having a supervisor.
    pub fn supervise(&self, id: ContainerId, control: &File) -> io::Result<()> {
        let mut socket = self.socket.lock();
        if socket.as_ref().is_some_and(|it| send(it, id, control).is_ok()) {
            return Ok(());
        }
        send(socket.insert(self.start()?), id, control)
    }

    fn start(&self) -> io::Result<OwnedFd> {
        let (ours, its) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // The very binary that is running, even if an upgrade has replaced its file.
        let mut nursery = std::process::Command::new("/proc/self/exe");
        nursery.arg0(&self.hawser_path).arg(SUPERVISOR_COMMAND).arg(&self.data).env_clear().current_dir("/");
        nursery.stdin(its).stdout(Stdio::null()).stderr(Stdio::null());
        // tokio reaps a child that is dropped.
        tokio::process::Command::from(nursery).spawn().map(|_| ours)
    }
}

fn send(socket: &OwnedFd, id: ContainerId, control: &File) -> io::Result<()> {
    let (mut space, passed) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [control.as_fd()]);
    let (mut rights, name) = (SendAncillaryBuffer::new(&mut space), id.to_string());
    rights.push(SendAncillaryMessage::ScmRights(&passed));
    let send = || net::sendmsg(socket, &[IoSlice::new(name.as_bytes())], &mut rights, SendFlags::NOSIGNAL);
    Ok(rustix::io::retry_on_intr(send).map(drop)?)
}

/// A container's name and its control pipe, or `None` once the agent has gone.
fn receive() -> io::Result<Option<(String, OwnedFd)>> {
    let socket = rustix::stdio::stdin();
    loop {
        let mut has_children = false;
        while let Ok(ended) = wait(WaitOptions::NOHANG) {
            has_children = ended.is_none();
            if has_children {
                break;
            }
        }
        match poll(&mut [PollFd::new(&socket, PollFlags::IN)], has_children.then_some(&REAP_EVERY)) {
            Ok(0) | Err(Errno::INTR) => {}
            ready => break ready.map(drop)?,
        }
    }
    let (mut space, mut name) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0; 256]);
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let length = net::recvmsg(socket, &mut [IoSliceMut::new(&mut name)], &mut rights, RecvFlags::CMSG_CLOEXEC)?.bytes;
    let control = rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut passed) => passed.next(),
        _ => None,
    });
    Ok(control.map(|control| (String::from_utf8_lossy(&name[..length]).into_owned(), control)))
}

/// Forks a supervisor for each container that the agent sends on standard input. It returns in each of them too, when
/// that container has ended. The caller must have no other thread.
pub fn supervise(data: &Path) -> io::Result<()> {
    // Signals to the agent's terminal or process group must not reach its containers.
    rustix::process::setsid()?;
    rustix::thread::set_name(c"hawser-nursery")?;
    let nothing = File::open("/dev/null")?;
    if std::fs::read_dir("/proc/self/task")?.count() > 1 {
        return Err(io::Error::other("a process that has threads cannot fork safely"));
    }
    while let Some((name, control)) = receive()? {
        let folder = ContainerFolder(data.join(CONTAINERS).join(name));
        match fork::fork() {
            Ok(Fork::Parent(_)) => {}
            Ok(Fork::Child) => {
                // In place of the socket, which must close when the nursery dies.
                rustix::stdio::dup2_stdin(nothing)?;
                return supervisor::supervise(&folder, control);
            }
            Err(error) => drop(folder.write_exit(&not_started(nodes_fault(error)))),
        }
    }
    Ok(())
}
