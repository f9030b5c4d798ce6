//! Who has been heard from, by the leader's monotonic clock. Only the verdicts reach the log.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use hawser_config::ServerSettings;
use hawser_model::{AttemptId, GrantSerial, NodeId};
use hawser_state::command::{Agent, ExpireGrants, ExpireMaster, Lose};
use hawser_state::{Cluster, Command, Phase, Stage};
use tokio::time::Instant;

pub(super) const SWEEP_EVERY: Duration = Duration::from_millis(250);
/// With a longer gap between sweeps it was the leader that was not listening.
const STALL: Duration = Duration::from_secs(1);
const MISSED_HEARTBEATS: u32 = 3;
/// How long a master that has finished may take to exit. MapReduce's stays for some seconds, to serve its client.
const EXIT_GRACE: Duration = Duration::from_secs(60);
/// In a cluster of at least this many, a third of the nodes falling silent looks like our own network's fault.
const CROWD: usize = 20;

struct Master {
    heard: Instant,
    progress_permille: u32,
}

pub(crate) struct Liveness {
    settings: ServerSettings,
    /// Nobody is judged by the time before this.
    listening_since: Instant,
    last_sweep: Instant,
    /// By `NodeId`.
    nodes: Vec<Instant>,
    silent: BTreeSet<NodeId>,
    masters: BTreeMap<AttemptId, Master>,
    /// Every grant below the serial had been made by then.
    serials: VecDeque<(Instant, GrantSerial)>,
}

impl Liveness {
    /// A node gets no grants until it has attached, which a live one does within milliseconds of an election. One
    /// that the last leader knew to be dead would otherwise hold them until it was lost. Stock NodeManagers call only
    /// once a second, which is too long to wait, so they are trusted as YARN trusts them.
    pub fn new(settings: ServerSettings, cluster: &Cluster, now: Instant) -> Self {
        let (nodes, masters, serials) = Default::default();
        let all = (0..).map(NodeId).zip(&cluster.facts().nodes);
        let silent = all.filter(|(_, node)| node.spec.stock.is_none()).map(|(id, _)| id).collect();
        Self { settings, listening_since: now, last_sweep: now, nodes, silent, masters, serials }
    }

    pub fn heartbeat_interval(&self) -> Duration {
        (self.settings.node_expiry / 10).min(Duration::from_secs(1))
    }

    pub fn silent(&self) -> &BTreeSet<NodeId> {
        &self.silent
    }

    /// Unlike [`Liveness::silent`], this gives a node time to find a new leader.
    pub fn may_be_alive(&self, node: NodeId, now: Instant) -> bool {
        !self.silent.contains(&node) || now - self.listening_since < self.heartbeat_interval() * MISSED_HEARTBEATS
    }

    /// Returns whether the node had been silent.
    pub fn heard_node(&mut self, node: NodeId, now: Instant) -> bool {
        if self.nodes.len() <= node.index() {
            self.nodes.resize(node.index() + 1, now);
        }
        self.nodes[node.index()] = now;
        self.silent.remove(&node)
    }

    pub fn node_hung_up(&mut self, node: NodeId) {
        self.silent.insert(node);
    }

    pub fn heard_master(&mut self, attempt: AttemptId, progress_permille: u32, now: Instant) {
        self.masters.insert(attempt, Master { heard: now, progress_permille: progress_permille.min(1000) });
    }

    pub fn progress_permille(&self, attempt: AttemptId) -> Option<u32> {
        self.masters.get(&attempt).map(|master| master.progress_permille)
    }

    /// Gives everyone a full interval.
    pub(super) fn begin_again(&mut self, now: Instant) {
        self.listening_since = now;
        self.serials.clear();
    }

    pub(super) fn sweep(&mut self, cluster: &Cluster, now: Instant) -> Vec<Command> {
        if now - self.last_sweep > STALL {
            self.begin_again(now);
        }
        self.last_sweep = now;
        let mut verdicts = self.sweep_nodes(cluster, now);
        self.sweep_masters(cluster, now, &mut verdicts);
        verdicts.extend(self.sweep_grants(cluster, now));
        verdicts
    }

    fn sweep_nodes(&mut self, cluster: &Cluster, now: Instant) -> Vec<Command> {
        let nodes = &cluster.facts().nodes;
        self.nodes.resize(nodes.len().max(self.nodes.len()), now);
        let silent_after = self.heartbeat_interval() * MISSED_HEARTBEATS;
        let mut expired = Vec::new();
        for (position, (node, &heard)) in nodes.iter().zip(&self.nodes).enumerate() {
            let (id, silence) =
                (NodeId(position as u32), now.saturating_duration_since(heard.max(self.listening_since)));
            if node.is_lost {
                self.silent.remove(&id);
            } else if silence >= silent_after {
                self.silent.insert(id);
                expired.extend((silence >= self.settings.node_expiry).then_some((id, node)));
            }
        }
        let running = nodes.iter().filter(|node| !node.is_lost).count();
        if running >= CROWD && self.silent.len() * 3 > running {
            // When they come back, the rest need a full interval to do the same.
            self.silent.iter().for_each(|node| self.nodes[node.index()] = now);
            return Vec::new();
        }
        let lose = expired.into_iter().map(|(id, node)| {
            tracing::warn!(node = %node.spec.name, "a node is lost");
            Lose { agent: Agent { node: id, incarnation: node.incarnation } }.into()
        });
        lose.collect()
    }

    fn sweep_masters(&mut self, cluster: &Cluster, now: Instant, verdicts: &mut Vec<Command>) {
        let mut before = std::mem::take(&mut self.masters);
        for application in cluster.facts().applications.values() {
            let attempt = &application.attempt;
            let phase = application.master_container().map(|container| container.phase);
            let expiry = match (&application.ending, attempt.stage, phase) {
                (Some(_), _, Some(Phase::Granted | Phase::Running)) => EXIT_GRACE.min(self.settings.master_expiry),
                // Until it starts, it is the grant that can expire.
                (Some(_), ..) | (None, Stage::Waiting, _) | (None, Stage::Starting, Some(Phase::Granted)) => continue,
                (None, Stage::Starting | Stage::Registered, _) => self.settings.master_expiry,
            };
            let master = before.remove(&attempt.id).unwrap_or(Master { heard: now, progress_permille: 0 });
            if now.saturating_duration_since(master.heard.max(self.listening_since)) >= expiry {
                tracing::warn!(attempt = %attempt.id, "a master has expired");
                verdicts.push(ExpireMaster { attempt: attempt.id }.into());
            }
            self.masters.insert(attempt.id, master);
        }
    }

    fn sweep_grants(&mut self, cluster: &Cluster, now: Instant) -> Option<Command> {
        let (floor, next) = (cluster.token_floor(), cluster.facts().next_serial);
        if self.serials.back().map_or(floor, |&(_, last)| last) < next {
            self.serials.push_back((now, next));
        }
        let mut before = floor;
        while let Some(&(at, serial)) = self.serials.front()
            && (serial <= floor || now - at >= self.settings.launch_expiry)
        {
            before = before.max(serial);
            self.serials.pop_front();
        }
        (before > floor).then(|| ExpireGrants { before }.into())
    }
}

#[cfg(test)]
mod tests {
    use hawser_model::{NodeSpec, Resources, UnixMs};
    use hawser_state::Facts;
    use hawser_state::command::Join;

    use super::*;

    /// Sweeps a cluster of 30 nodes for twice their expiry, while all but the first `silent` keep beating. The leader
    /// itself sleeps for `stall` after each sweep. Gives the most nodes that one sweep declared lost.
    fn lost(silent: u32, stall: Duration) -> usize {
        let mut cluster = Cluster::new(Facts::new(Default::default(), Default::default()));
        for store in 0..30 {
            let (name, capacity) = (format!("n{store}").parse().unwrap(), Resources::new(1, 1));
            let spec = NodeSpec::new(name, "n:1".into(), capacity);
            cluster
                .apply(UnixMs(0), Join { spec, store, replaces: Default::default() }.into(), &mut Vec::new())
                .unwrap();
        }
        let (settings, start) = (ServerSettings::default(), Instant::now());
        let mut liveness = Liveness::new(settings.clone(), &cluster, start);
        let times = (0..).map(|sweep| start + (SWEEP_EVERY + stall) * sweep);
        let sweeps = times.take_while(|&now| now - start < settings.node_expiry * 2).map(|now| {
            (silent..30).for_each(|node| _ = liveness.heard_node(NodeId(node), now));
            liveness.sweep(&cluster, now).len()
        });
        sweeps.max().unwrap()
    }

    #[test]
    fn silent_nodes_are_lost_unless_they_are_over_a_third_or_the_leader_was_not_listening() {
        assert_eq!([0, 10, 11].map(|silent| lost(silent, Duration::ZERO)), [0, 10, 0]);
        assert_eq!(lost(1, ServerSettings::default().node_expiry), 0);
    }
}
