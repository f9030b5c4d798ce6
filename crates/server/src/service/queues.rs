//! Reading and changing the queues, and choosing one for an application.

use std::ffi::CString;
use std::io;
use std::sync::Arc;

use hawser_model::{ContainerId, Partition, Principal, QueueReport, QueueTree, UnixMs, User};
use hawser_scheduler::{Conditions, Submitter, would_preempt};
use hawser_state::Cluster;
use hawser_state::command::SetQueues;
use nix::unistd;

use super::{Error, Result, Service};

pub struct Queueing {
    pub queues: Arc<QueueTree>,
    pub former: Option<Arc<QueueTree>>,
    pub version: u64,
    /// By `QueueId`.
    pub reports: Vec<QueueReport>,
}

/// As this machine knows them, the primary one first. A user whom it does not know has none.
fn groups_of(user: &User) -> io::Result<Vec<String>> {
    let Some(account) = unistd::User::from_name(user.as_str())? else { return Ok(Vec::new()) };
    let others = unistd::getgrouplist(&CString::new(account.name)?, account.gid)?;
    let ids = std::iter::once(account.gid).chain(others.into_iter().filter(|id| *id != account.gid));
    ids.filter_map(|id| unistd::Group::from_gid(id).transpose()).map(|group| Ok(group?.name)).collect()
}

impl Service {
    pub async fn queueing(&self, caller: &Principal, partition: &Option<Partition>) -> Result<Queueing> {
        let (_, leader) = self.reader(caller).await?;
        let cluster = self.cluster();
        let (facts, reports) = (cluster.facts(), leader.scheduler.lock().queue_reports(&cluster, partition));
        Ok(Queueing {
            queues: facts.queues.clone(),
            former: facts.former_queues.clone(),
            version: facts.queues_version,
            reports,
        })
    }

    /// A dry run gives the containers that would be preempted.
    pub async fn set_queues(
        &self,
        caller: &Principal,
        change: SetQueues,
        is_dry_run: bool,
    ) -> Result<Vec<ContainerId>> {
        if !matches!(caller, Principal::Person { is_admin: true, .. }) {
            return Err(Error::Forbidden("only an administrator may change the queues".into()));
        } else if !is_dry_run {
            return self.commit(change).await.map(|_| Vec::new());
        }
        let silent = self.confirmed_leader().await?.liveness.lock().silent().clone();
        let (facts, now) = (self.cluster().facts().clone(), UnixMs(self.host.unix_ms()));
        let trial = self.host.blocking(move || {
            let mut cluster = Cluster::new(facts);
            let applied = cluster.apply(now, change.into(), &mut Vec::new());
            Ok(applied.map(|_| would_preempt(&cluster, Conditions { now, silent: &silent })))
        });
        Ok(trial.await??)
    }

    /// The queues, and the user with those groups that they could ask about.
    pub async fn submitter_of(&self, user: User) -> Result<(Arc<QueueTree>, Submitter)> {
        let (queues, mut groups) = (self.cluster().facts().queues.clone(), Vec::new());
        if queues.needs_groups_of(&user) {
            let name = user.clone();
            let found = self.host.blocking(move || groups_of(&name)).await;
            groups = found.map_err(|cause| Error::Forbidden(format!("cannot find the groups of {user}: {cause}")))?;
        }
        let submitter = Submitter::new(&queues, user, groups);
        Ok((queues, submitter))
    }

    /// The caller's user, as that.
    pub async fn as_submitter(&self, caller: &Principal) -> Result<(Arc<QueueTree>, Submitter)> {
        self.submitter_of(self.reader(caller).await?.0.user).await
    }
}
