//! The faults that a seed draws. They overlap, but a machine has one at a time, and each is mended in the end.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hawser_host::Host;
use hawser_world::{DiskFault, Link};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, NODE_EXPIRY};
use super::operations::operate;
use crate::Event;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    CrashServer,
    PowerCutServer,
    CrashAllServers,
    PauseServer,
    PartitionServer,
    PartitionOneWay,
    PartitionPair,
    IsolateServer,
    DelayMessages,
    DropMessages,
    RepeatMessages,
    ClockJump,
    SlowDisk,
    FullDisk,
    FailingDisk,
    RestartAgent,
    UpgradeAgent,
    UnhealthyNode,
    PauseAgent,
    PauseMaster,
    IsolateNode,
    PowerCutNode,
    WipeNode,
    KillMaster,
    KillContainer,
    AddServer,
    RemoveServer,
    ReplaceServer,
    WipeServer,
    TransferLead,
    BackUp,
    DrainNode,
}

use Kind::*;

/// None of these may cost a container.
const HARMLESS: [Kind; 19] = [
    CrashServer,
    CrashServer,
    PowerCutServer,
    CrashAllServers,
    PauseServer,
    PartitionServer,
    PartitionOneWay,
    PartitionPair,
    DelayMessages,
    DropMessages,
    RepeatMessages,
    ClockJump,
    SlowDisk,
    FullDisk,
    FailingDisk,
    RestartAgent,
    UpgradeAgent,
    UnhealthyNode,
    PauseMaster,
];
const OPERATIONS: [Kind; 6] = [AddServer, RemoveServer, ReplaceServer, WipeServer, TransferLead, BackUp];
const HARMFUL: [Kind; 8] =
    [DrainNode, IsolateServer, PauseAgent, IsolateNode, PowerCutNode, WipeNode, KillMaster, KillContainer];

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = format!("{self:?}");
        name.char_indices().try_for_each(|(at, c)| {
            write!(f, "{}{}", if at > 0 && c.is_uppercase() { "-" } else { "" }, c.to_lowercase())
        })
    }
}

/// Draws faults for `duration`, and returns once the last is mended.
pub(super) async fn inflict(cluster: &Arc<Cluster>, duration: Duration) {
    let (world, end) = (&cluster.world, Instant::now() + duration);
    // Each run leaves out some kinds, so that the rest come often enough to meet each other.
    let harmful = HARMFUL.into_iter().filter({
        let has_any = world.chance(60);
        move |_| has_any
    });
    let kinds: Vec<_> = HARMLESS.into_iter().chain(OPERATIONS).chain(harmful).filter(|_| world.chance(50)).collect();
    let (busy, mut faults, longest_gap) = (Arc::new(Mutex::new(BTreeSet::new())), Vec::new(), world.number(200..=1500));
    while Instant::now() < end {
        let kind = world.pick(kinds.iter().copied()).unwrap_or(CrashServer);
        let targets = targets(cluster, kind);
        if targets.iter().all(|target| !busy.lock().contains(target)) {
            busy.lock().extend(targets.clone());
            let (cluster, busy) = (cluster.clone(), busy.clone());
            faults.push(Host::current().spawn(async move {
                match kind == DrainNode || OPERATIONS.contains(&kind) {
                    true => operate(&cluster, kind, &targets[0]).await,
                    false => {
                        Strike { cluster: &cluster, target: &targets[0], servers: cluster.server_names() }
                            .deal(kind)
                            .await
                    }
                }
                busy.lock().retain(|name| !targets.contains(name));
            }));
        }
        sleep(world.millis(0..=longest_gap)).await;
    }
    for fault in faults {
        fault.await;
    }
}

fn targets(cluster: &Cluster, kind: Kind) -> Vec<String> {
    let (world, members) = (&cluster.world, cluster.members.lock().clone());
    // Sometimes one that is joining, or has left.
    let servers =
        if kind == CrashAllServers || world.chance(20) { cluster.server_names() } else { Vec::from_iter(members) }
            .into_iter();
    Vec::from_iter(match kind {
        CrashAllServers => return servers.collect(),
        // One of these at a time, whatever else befalls the servers.
        _ if OPERATIONS.contains(&kind) => Some("the administrator".into()),
        DrainNode | RestartAgent | UpgradeAgent | UnhealthyNode | PauseAgent | PauseMaster | IsolateNode
        | PowerCutNode | WipeNode | KillMaster | KillContainer => world.pick(cluster.nodes.keys().cloned()),
        ClockJump | DelayMessages | DropMessages => world.pick(servers.chain(cluster.nodes.keys().cloned())),
        _ => world.chance(60).then(|| cluster.last_leader()).flatten().or_else(|| world.pick(servers)),
    })
}

struct Strike<'a> {
    cluster: &'a Cluster,
    target: &'a str,
    servers: Vec<String>,
}

impl Strike<'_> {
    fn everyone_else(&self) -> Vec<&str> {
        let machines = self.servers.iter().chain(self.cluster.nodes.keys()).map(String::as_str);
        machines.chain(["clients"]).filter(|machine| *machine != self.target).collect()
    }

    fn peers(&self) -> Vec<&str> {
        self.servers.iter().map(String::as_str).filter(|machine| *machine != self.target).collect()
    }

    /// Sets the links from the target to `others`, or back, or both, for a while.
    async fn with_links(&self, others: &[&str], (outward, inward): (bool, bool), link: Link, meanwhile: impl Future) {
        let outward = others.iter().filter(|_| outward).map(|&other| (self.target, other));
        let links = Vec::from_iter(outward.chain(others.iter().filter(|_| inward).map(|&other| (other, self.target))));
        links.iter().for_each(|(from, to)| self.cluster.world.network().impose(from, to, link));
        meanwhile.await;
        links.iter().for_each(|(from, to)| self.cluster.world.network().lift(from, to, link));
    }

    async fn deal(&self, kind: Kind) {
        let Self { cluster, target, .. } = *self;
        let (world, history, process) = (&cluster.world, &cluster.history, cluster.process(target));
        let can_expire =
            matches!(kind, PauseServer | CrashAllServers | IsolateServer | PauseAgent | IsolateNode | PowerCutNode);
        let lasts = match world.number(0..=9) {
            0..=1 => world.millis(0..=50),
            2..=3 if can_expire => NODE_EXPIRY + world.millis(0..=2000),
            _ => world.millis(50..=2500),
        };
        let victim = cluster.nodes.get(target).and_then(|machine| machine.pick(kind != KillContainer));
        if matches!(kind, PauseMaster | KillMaster | KillContainer) && victim.is_none() {
            return;
        }
        history.fault(kind, target, lasts);
        // A verdict that was reached during the fault may be committed well after it.
        let aftermath = lasts + NODE_EXPIRY * 2;
        match kind {
            // A server that is alone keeps its quorum, and to it the nodes have fallen silent.
            IsolateServer if cluster.founders == 1 || cluster.members.lock().len() <= 2 => {
                cluster.nodes.keys().for_each(|node| history.harm(node, aftermath))
            }
            PauseAgent | IsolateNode if lasts < NODE_EXPIRY / 5 => {}
            PauseAgent | IsolateNode | PowerCutNode | WipeNode => history.harm(target, aftermath),
            RestartAgent => history.add(Event::AgentKilled { node: target.into() }),
            KillMaster | KillContainer => history.harm(target, Duration::ZERO),
            _ => {}
        }
        let both = (true, true);
        match kind {
            CrashServer | RestartAgent => {
                process.kill();
                sleep(lasts).await;
            }
            UpgradeAgent => {
                cluster.nodes[target].retire_agent().await;
                process.kill();
                sleep(lasts).await;
            }
            UnhealthyNode => {
                cluster.nodes[target].set_problem(Some("it is a fault".into()));
                cluster.admin().watch_unhealthy(target, sleep(lasts)).await;
                cluster.nodes[target].set_problem(None);
                cluster.admin().watch_recovery(target).await;
            }
            CrashAllServers => {
                self.servers.iter().for_each(|server| cluster.process(server).kill());
                sleep(lasts).await;
                for server in self.servers.iter() {
                    cluster.start(server);
                    sleep(world.millis(0..=300)).await;
                }
            }
            // Unlike a crash, it closes no socket and refuses no connection.
            PowerCutServer | PowerCutNode | WipeNode => {
                let dark = async {
                    process.kill();
                    cluster.nodes.get(target).inspect(|machine| machine.lose_power(kind == WipeNode));
                    sleep(lasts).await;
                    world.network().reset_where(|a, b| a == target || b == target);
                };
                self.with_links(&self.everyone_else(), both, Link::Cut, dark).await;
            }
            PauseServer | PauseAgent | PauseMaster => {
                let process = victim.filter(|_| kind == PauseMaster).map_or(process, |(_, master)| master);
                process.set_paused(true);
                sleep(lasts).await;
                process.set_paused(false);
            }
            PartitionServer => self.with_links(&self.peers(), both, Link::Cut, sleep(lasts)).await,
            PartitionOneWay => {
                let outward = world.chance(50);
                self.with_links(&self.peers(), (outward, !outward), Link::Cut, sleep(lasts)).await;
            }
            PartitionPair => {
                self.with_links(&Vec::from_iter(world.pick(self.peers())), both, Link::Cut, sleep(lasts)).await
            }
            IsolateServer | IsolateNode => self.with_links(&self.everyone_else(), both, Link::Cut, sleep(lasts)).await,
            DelayMessages => {
                self.with_links(&self.everyone_else(), both, Link::Slow(world.millis(5..=300)), sleep(lasts)).await
            }
            DropMessages => {
                for _ in 0..world.number(1..=8) {
                    world.network().reset_where(|a, b| (a == target || b == target) && world.chance(50));
                    sleep(lasts / 8).await;
                }
            }
            // What nodes send is not safe to repeat out of its stream, and TCP never does that.
            RepeatMessages => {
                for _ in 0..world.number(1..=5) {
                    let may_repeat = |process: &str| {
                        process.starts_with("server")
                            || process.starts_with("master")
                            || process == "auditor" && !cluster.forgets
                    };
                    drop(tokio::time::timeout(Duration::from_secs(1), world.network().repeat_one(may_repeat)).await);
                }
            }
            ClockJump => {
                process.shift_clock(world.pick([2 * 365 * 86_400_000, -3_600_000, -2_000_000_000_000]).unwrap_or(0));
                sleep(lasts).await;
                process.shift_clock(0);
            }
            SlowDisk | FullDisk | FailingDisk => {
                let disk = cluster.disk(target);
                disk.set_fault(Some(match kind {
                    SlowDisk => DiskFault::Slow(world.millis(10..=800)),
                    FullDisk => DiskFault::Full,
                    _ => DiskFault::Failing,
                }));
                sleep(lasts).await;
                disk.set_fault(None);
                // It may have yet to notice, and may have been restarted meanwhile.
                if disk.has_failed() {
                    cluster.process(target).kill();
                }
            }
            AddServer | RemoveServer | ReplaceServer | WipeServer | TransferLead | BackUp | DrainNode => {}
            KillMaster | KillContainer => victim.into_iter().for_each(|(id, _)| cluster.nodes[target].kill(id)),
        }
        cluster.start(target);
    }
}
