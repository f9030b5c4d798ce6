//! The state as people are shown it.

use hawser_model::{
    ApplicationReport, AskKey, ContainerId, ContainerReport, ContainerState, FinalStatus, NodeId, NodeName, NodeState,
};

use crate::{Application, Attempt, Cluster, Phase, Record};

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
            priority: submission.priority,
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
        }
    }
}

impl Cluster {
    /// The live containers and the latest to end, in order of id.
    pub fn container_reports(&self, application: &Application) -> Vec<ContainerReport> {
        let report = |id: ContainerId, node: NodeId, key: &AskKey, state, exit| {
            let node = self.node(node)?.spec.name.clone();
            Some(ContainerReport { id, node, request_id: key.request_id, size: key.shape.size.clone(), state, exit })
        };
        let live = application.containers.values().filter_map(|container| {
            let state = match container.phase {
                Phase::Granted => ContainerState::Allocated,
                Phase::Running => ContainerState::Running,
                Phase::Stopping { .. } => ContainerState::Stopping,
            };
            report(container.grant.id, container.grant.node, &container.grant.key, state, None)
        });
        let ended = application.recently_ended.iter().filter_map(|ended| {
            report(ended.id, ended.node, &ended.key, ContainerState::Complete, Some(ended.exit.clone()))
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

    pub fn node_names(&self, application: &Application) -> Vec<NodeName> {
        application.nodes.iter().filter_map(|&node| Some(self.node(node)?.spec.name.clone())).collect()
    }

    pub(crate) fn record(&self, application: &Application) -> Record {
        Record {
            report: application.report(),
            containers: self.container_reports(application),
            nodes: self.node_names(application),
        }
    }
}
