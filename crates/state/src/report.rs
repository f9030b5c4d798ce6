//! The state as people are shown it.

use hawser_model::limits::{EXIT_DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{
    ApplicationReport, ApplicationState, AskKey, AttemptReport, AttemptState, ContainerId, ContainerReport,
    ContainerState, FinalStatus, NodeId, NodeName, NodeReport, NodeState, Partition, QueueReport,
};

use crate::{Application, Attempt, Cluster, Phase, Record, Stage};

impl Application {
    /// Leaves out what only the leader knows: progress, and the reason for a wait.
    pub fn report(&self) -> ApplicationReport {
        let submission = &self.submission;
        let master = u64::from(self.master_container().is_some());
        ApplicationReport {
            id: self.id,
            name: submission.name.clone(),
            kind: submission.kind.clone(),
            user: self.user.clone(),
            queue: self.queue.clone(),
            priority: self.priority,
            tags: submission.tags.clone(),
            state: self.state(),
            final_status: self.ending.as_ref().map_or(FinalStatus::Undefined, |ending| ending.status),
            attempts: self.attempt.id.number,
            diagnostics: self.diagnostics.to_string(),
            submitted_at: self.submitted_at,
            ended_at: self.ending.as_ref().map(|ending| ending.at),
            endpoint: self.attempt.endpoint.clone(),
            progress_permille: if self.ending.is_some() { 1000 } else { 0 },
            used: self.used.clone(),
            pending_containers: self.attempt.asks.pending(),
            live_containers: self.containers.len() as u64 - master,
            ended_containers: self.ended_containers,
            waiting_on: String::new(),
            launched_at: self.launched_at,
            deadline: self.deadline,
            parent: self.parent,
            is_unmanaged: submission.master.is_none(),
            has_master_container: master > 0,
            master_partition: submission.master.as_ref().and_then(|master| master.shape.partition.clone()),
            default_partition: submission.default_partition.clone(),
            usage: self.meter.total,
            consumed: self.consumed,
        }
    }

    pub(crate) fn attempt_report(&self) -> AttemptReport {
        let state = match self.state() {
            ApplicationState::Accepted if self.attempt.stage == Stage::Waiting => AttemptState::Scheduled,
            ApplicationState::Accepted => AttemptState::Launched,
            ApplicationState::Running => AttemptState::Running,
            ApplicationState::Finished => AttemptState::Finished,
            ApplicationState::Failed => AttemptState::Failed,
            ApplicationState::Killed => AttemptState::Killed,
        };
        AttemptReport {
            id: self.attempt.id,
            state,
            master: self.attempt.master,
            endpoint: self.attempt.endpoint.clone(),
            diagnostics: self
                .ending
                .as_ref()
                .map(|_| keep_end(&self.diagnostics, EXIT_DIAGNOSTICS_BYTES))
                .unwrap_or_default(),
            started_at: self.attempt.started_at,
            ended_at: self.ending.as_ref().map(|ending| ending.at),
        }
    }

    /// The current one comes last.
    pub fn attempt_reports(&self) -> Vec<AttemptReport> {
        self.former_attempts.iter().map(|it| it.report.clone()).chain([self.attempt_report()]).collect()
    }
}

impl Cluster {
    /// The live containers and the latest to end, in order of id.
    pub fn container_reports(&self, application: &Application) -> Vec<ContainerReport> {
        let report = |id: ContainerId, node: NodeId, key: &AskKey, granted_at, state, exit| {
            let node = self.node(node)?.spec.name.clone();
            let AskKey { priority, request_id, .. } = *key;
            Some(ContainerReport {
                id,
                node,
                request_id,
                priority,
                granted_at,
                size: key.shape.size.clone(),
                state,
                exit,
            })
        };
        let live = application.containers.values().filter_map(|container| {
            let state = match container.phase {
                Phase::Granted => ContainerState::Allocated,
                Phase::Running => ContainerState::Running,
                Phase::Stopping { .. } => ContainerState::Stopping,
            };
            let grant = &container.grant;
            report(grant.id, grant.node, &grant.key, Some(grant.at), state, None)
        });
        let ended = application.recently_ended.iter().filter_map(|ended| {
            report(ended.id, ended.node, &ended.key, None, ContainerState::Complete, Some(ended.exit.clone()))
        });
        let mut reports: Vec<_> = live.chain(ended).collect();
        reports.sort_by_key(|report| report.id);
        reports
    }

    /// Whether only blacklisted nodes could ever hold the first thing that the attempt wants.
    pub fn blacklist_bars_all(&self, attempt: &Attempt) -> bool {
        let Some((key, _)) = attempt.asks.groups().next().filter(|_| !attempt.blacklist.is_empty()) else {
            return false;
        };
        let running = self.facts.nodes.iter().filter(|node| node.state == NodeState::Running).map(|node| &node.spec);
        let mut fitting = running
            .filter(|node| node.partition == key.shape.partition && key.shape.size.fits_in(&node.capacity))
            .peekable();
        fitting.peek().is_some() && fitting.all(|node| attempt.blacklist.contains(&node.name))
    }

    /// By [`hawser_model::QueueId`], and without what is reserved. It visits every live application.
    pub fn queue_reports(&self, partition: &Option<Partition>) -> Vec<QueueReport> {
        let (queues, shares, load) = (self.queues(), self.shares(partition), self.index.demand.partition(partition));
        let mut reports = Vec::from_iter(queues.iter().map(|(id, spec)| QueueReport {
            path: spec.path.clone(),
            guarantee: shares[id.index()].guarantee.clone(),
            maximum: shares[id.index()].maximum.clone(),
            used: load.queue(id).used.clone(),
            pending: load.queue(id).pending.clone(),
            ..QueueReport::default()
        }));
        for (path, endings) in &self.facts.endings {
            for id in queues.id(path).into_iter().flat_map(|id| queues.chain(id)) {
                reports[id.index()].endings.add(*endings);
            }
        }
        for application in self.facts.applications.values() {
            let pending = application.attempt.asks.pending() + u64::from(application.waiting_master().is_some());
            for id in queues.chain(self.queue_of(application)) {
                let report = &mut reports[id.index()];
                report.accepted_applications += u64::from(application.state() == ApplicationState::Accepted);
                report.running_applications += u64::from(application.state() == ApplicationState::Running);
                report.users.extend(application.ending.is_none().then(|| application.user.clone()));
                report.containers += application.containers.len() as u64;
                report.pending_containers += pending;
            }
        }
        reports
    }

    /// Only the leader knows whether it is `silent`.
    pub fn node_report(&self, id: NodeId, silent: bool) -> Option<NodeReport> {
        let (node, load) = (self.node(id)?, &self.index.loads[id.index()]);
        let (used, containers) = (load.used.clone(), load.containers.len() as u64);
        let (state, drain) = (node.state, node.drain.clone());
        let readers = if state == NodeState::Decommissioning { self.readers_of(id).collect() } else { Vec::new() };
        Some(NodeReport { spec: node.spec.clone(), state, silent, used, containers, drain, readers })
    }

    pub fn node_names(&self, application: &Application) -> Vec<NodeName> {
        application.nodes.iter().filter_map(|&node| Some(self.node(node)?.spec.name.clone())).collect()
    }

    pub(crate) fn record(&self, application: &Application) -> Record {
        Record {
            report: application.report(),
            attempts: application.attempt_reports(),
            containers: self.container_reports(application),
            nodes: self.node_names(application),
        }
    }
}
