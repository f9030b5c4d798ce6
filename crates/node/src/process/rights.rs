//! Whose rights a supervisor acts with.
//!
//! Under an agent that is root, every thread of it has those of the container's account, so nothing that it reads or
//! writes for the container can reach further than the container could. Its real id stays root's. So the container can
//! neither signal nor trace it, and one thread can be root again for a moment.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use hawser_api::stored::Account;
use rustix::process::{Gid, Uid, geteuid, getuid};
use rustix::thread::{self, CapabilitySet};

/// For a process that has one thread. Those that it starts later take after it.
pub(super) fn assume(account: &Account) -> io::Result<()> {
    thread::set_thread_groups(&Vec::from_iter(account.groups.iter().map(|&it| Gid::from_raw(it))))?;
    let gid = Gid::from_raw(account.gid);
    thread::set_thread_res_gid(gid, gid, gid)?;
    Ok(thread::set_thread_res_uid(None, Uid::from_raw(account.uid), None)?)
}

/// Gives this thread the agent's rights while `work` runs. A thread that `work` starts keeps them.
pub(super) fn as_agent<T>(work: impl FnOnce() -> T) -> T {
    let (agent, account) = (getuid(), geteuid());
    if agent == account {
        return work();
    }
    let become_ = |uid| thread::set_thread_res_uid(None, uid, None).expect("a thread may take back an id that it had");
    become_(agent);
    let result = work();
    become_(account);
    result
}

/// Within [`as_agent`]: starts a process that is `account`'s for good.
pub(super) fn spawn_as(account: Uid, command: &mut Command) -> io::Result<Child> {
    if account == getuid() {
        return command.spawn();
    }
    // `Command` drops the account's further groups when it sets the user, unless it lacks the right to.
    let all = thread::capabilities(None)?;
    thread::set_capabilities(None, thread::CapabilitySets { effective: all.effective - CapabilitySet::SETGID, ..all })?;
    let child = command.uid(account.as_raw()).spawn();
    thread::set_capabilities(None, all)?;
    child
}
