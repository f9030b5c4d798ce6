//! The calls of ApplicationClientProtocol that show queues.

use hawser_hadoop_wire::pb;
use hawser_hadoop_wire::pb::queue_rights::entry::Right;
use hawser_model::{Amount, ApplicationState, Principal, QueueId, QueuePath, QueueSpec, Resources};
use hawser_server::service::Queueing;

use super::Edge;
use super::failure::Result;

const STOPPED: i32 = 1;
const RUNNING: i32 = 2;

/// `levels` of its children go with it.
fn queue(all: &Queueing, id: QueueId, levels: usize) -> pb::Queue {
    let (queues, spec, it) = (&all.queues, all.queues.spec(id), &all.reports[id.index()]);
    let parent = &all.reports[queues.parent(id).unwrap_or(id).index()];
    let part = |part: &Resources, whole: &Resources| part.memory_mb as f32 / whole.memory_mb.max(1) as f32;
    let (free, count) = (it.maximum.less(&it.used), |amount: u64| amount.min(1 << 60) as i64);
    let counts = pb::queue::Counts {
        submitted: count(
            it.running_applications
                + it.accepted_applications
                + it.endings.finished
                + it.endings.killed
                + it.endings.failed,
        ),
        running: count(it.running_applications),
        accepted: count(it.accepted_applications),
        finished: count(it.endings.finished),
        killed: count(it.endings.killed),
        failed: count(it.endings.failed),
        users: it.users.len() as i64,
        free_mb: count(free.memory_mb),
        used_mb: count(it.used.memory_mb),
        pending_mb: count(it.pending.memory_mb),
        reserved_mb: count(it.reserved.memory_mb),
        free_vcores: count(free.vcores),
        used_vcores: count(it.used.vcores),
        pending_vcores: count(it.pending.vcores),
        reserved_vcores: count(it.reserved.vcores),
        containers: count(it.containers),
        pending_containers: count(it.pending_containers),
        reserved_containers: count(it.reserved_containers),
    };
    let is_preemptable = queues.scheduling.preempts && queues.inherited(id, |it| it.is_preemptable) != Some(false);
    let children = queues.children(id).iter().filter(|_| levels > 0);
    pb::Queue {
        name: spec.path.last().into(),
        guarantee: part(&it.guarantee, &parent.guarantee),
        maximum: part(&it.maximum, &parent.maximum),
        used: part(&it.used, &it.guarantee),
        state: if queues.inherited(id, |it| it.is_stopped.then_some(())).is_some() { STOPPED } else { RUNNING },
        children: children.map(|&child| queue(all, child, levels - 1)).collect(),
        applications: Vec::new(),
        labels: queues.inherited(id, |it| it.labels.clone()).map_or_else(|| vec!["*".into()], |it| it.0),
        counts,
        never_preempted: !is_preemptable,
        never_preempted_within: !is_preemptable || queues.inherited(id, |it| it.preempts_within) != Some(true),
        weight: if let Some(Amount::Weight(weight)) = spec.guarantee.each { weight.value() as f32 } else { -1.0 },
        path: spec.path.to_string(),
        max_running: spec.max_running.and_then(|it| it.try_into().ok()).unwrap_or(i32::MAX),
    }
}

impl Edge<'_> {
    /// As in YARN, a queue that does not exist is an empty reply.
    pub async fn queue(self, request: pb::QueueRequest) -> Result<pb::QueueReply> {
        let all = self.service.queueing(self.caller, &None).await?;
        let (queues, name) = (&all.queues, request.name.trim().parse::<QueuePath>());
        let Some(id) = name.and_then(|it| queues.resolve(&it)).ok().and_then(|it| queues.id(&it)) else {
            return Ok(pb::QueueReply { queue: None });
        };
        let levels = if request.is_recursive { usize::MAX } else { 1 };
        let mut queue = queue(&all, id, if request.with_children { levels } else { 0 });
        let leaves = queues.iter().filter(|(it, spec)| !spec.is_parent && queues.is_within(*it, id));
        let leaves = Vec::from_iter(leaves.map(|(_, leaf)| leaf.path.to_string()));
        if request.with_applications && !leaves.is_empty() {
            let states =
                [ApplicationState::Accepted, ApplicationState::Running].map(|it| pb::ApplicationState::from(it).into());
            let filter = pb::ApplicationFilter { states: states.into(), queues: leaves, ..Default::default() };
            queue.applications = self.applications(filter).await?.reports;
        }
        Ok(pb::QueueReply { queue: Some(queue) })
    }

    pub async fn queue_rights(self) -> Result<pb::QueueRights> {
        let (queues, submitter) = self.service.as_submitter(self.caller).await?;
        let is_admin = matches!(self.caller, Principal::Person { is_admin: true, .. });
        let entry = |QueueSpec { path, .. }: &QueueSpec| {
            let submit = submitter.may_submit(&queues, path).then_some(Right::Submit);
            let administer = (is_admin || submitter.administers(&queues, path)).then_some(Right::Administer);
            pb::queue_rights::Entry {
                queue: path.to_string(),
                rights: submit.into_iter().chain(administer).map(i32::from).collect(),
            }
        };
        Ok(pb::QueueRights { entries: queues.queues().iter().map(entry).collect() })
    }
}
