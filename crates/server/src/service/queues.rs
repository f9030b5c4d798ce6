//! Reading and changing the queues, and choosing one for an application.

use std::ffi::CString;
use std::io;
use std::sync::Arc;

use hawser_model::{ContainerId, Partition, Principal, QueueReport, QueueSpec, QueueTree, UnixMs, User};
use hawser_scheduler::{Conditions, Submitter, would_preempt};
use hawser_state::Cluster;
use hawser_state::command::SetQueues;
use nix::unistd;

use super::access::admin;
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

/// For the audit trail. `None` if nothing differs.
fn describe(before: &QueueTree, after: &QueueTree) -> Option<String> {
    let declared = |tree: &QueueTree| tree.pruned(|_| false).ok();
    let differs = |from: &QueueTree, spec: &QueueSpec| from.id(&spec.path).is_none_or(|id| from.spec(id) != spec);
    let (before, after) = (declared(before)?, declared(after)?);
    let changed = after.iter().filter(|(_, it)| differs(&before, it)).map(|(_, it)| format!("{}", it.path));
    let removed = before.iter().filter(|(_, it)| after.id(&it.path).is_none());
    let mut parts = Vec::from_iter(changed.chain(removed.map(|(_, it)| format!("{} (removed)", it.path))));
    parts.extend(parts.is_empty().then(|| "their rules or common settings".into()));
    (before != after).then(|| format!("change the queues: {}", parts.join(", ")))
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
        let user = admin(caller, "change the queues")?;
        if !is_dry_run {
            let queues = self.cluster().facts().queues.clone();
            let what = describe(&queues, &change.queues)
                .map(|what| format!("{what}; version {}", change.replaces.wrapping_add(1)));
            return match what {
                Some(what) => self.commit_audited(user, what, Some(change.into())).await,
                None => self.commit(change).await.map(drop),
            }
            .map(|()| Vec::new());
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
