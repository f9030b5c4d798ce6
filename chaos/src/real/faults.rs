//! Doing a fault, and mending it.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use hawser_dev::{Kind, Signal};
use rustix::process::{Pid, kill_process};
use tokio::time::sleep;

use super::FaultKind::{self, *};
use super::RealCluster;
use super::cluster::clock_file;
use super::proxy::Rule;
use super::stores::copy_into;
use crate::Event;

/// How long the cluster may take to have a leader again once a fault is mended.
const RECOVERY: Duration = Duration::from_secs(30);
/// How long after a node's fault the cluster may still give up its containers.
const AFTERMATH: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    /// A server or a node. Without it one is picked, and for a server that is usually the leader.
    pub target: Option<String>,
    /// How long it is expected to last, for the record.
    pub lasts: Duration,
}

fn signal_all(pids: impl IntoIterator<Item = i32>, signal: Signal) {
    pids.into_iter().filter_map(Pid::from_raw).for_each(|pid| _ = kill_process(pid, signal));
}

impl RealCluster {
    /// The name of the server that leads, once one does.
    pub async fn leader(&self) -> Result<String> {
        let client = self.client().with_patience(Some(RECOVERY));
        client.nodes().await?;
        Ok(client.connection.leader().await?.name)
    }

    /// Does the fault, waits for `meanwhile`, and mends it. If the cluster then fails to recover, its history says so.
    pub async fn inflict<T>(&self, fault: &Fault, meanwhile: impl Future<Output = T>) -> Result<T> {
        let target = match (&fault.target, fault.kind) {
            (Some(target), _) => Some(target.clone()),
            (None, PowerCut | KillAllServers | BackUp) => Some("servers".into()),
            (None, HogMemory) => Some("nodes".into()),
            (None, KillServer | FreezeServer | DamageStore | WipeStore) => self.pick(self.names(Kind::Server)),
            (None, ClockJump) => self.pick([self.names(Kind::Server), self.names(Kind::Node)].concat()),
            (None, kind @ (KillMaster | FreezeMaster | KillContainer)) => {
                let suitable = self
                    .container_processes()
                    .into_iter()
                    .filter(|(_, id, _)| id.is_master() == (kind != KillContainer));
                self.pick(suitable.map(|(.., node)| node).collect())
            }
            (None, kind) if kind.strikes_a_node() => self.pick(self.names(Kind::Node)),
            (None, _) => self.leader().await.ok(),
        };
        let Some(target) = target else { return Ok(meanwhile.await) };
        self.history().fault(fault.kind, &target, fault.lasts);
        self.under_way.fetch_add(1, Relaxed);
        // A future holds a copy of `meanwhile` at each place that it may be awaited, and tests nest faults.
        let meanwhile = Box::pin(meanwhile);
        let result = Box::pin(self.deal(fault, &target, meanwhile)).await?;
        if self.under_way.fetch_sub(1, Relaxed) == 1
            && let Err(error) = self.leader().await
            && self.under_way.load(Relaxed) == 0
        {
            self.history().violation(format_args!("{RECOVERY:?} after {} was mended, {error}", fault.kind));
        }
        Ok(result)
    }

    async fn deal<T>(&self, fault: &Fault, target: &str, meanwhile: impl Future<Output = T>) -> Result<T> {
        let (dev, servers) = (self.dev(), self.names(Kind::Server));
        let processes = |wanted: &dyn Fn(hawser_model::ContainerId) -> bool| {
            let all = self.container_processes().into_iter();
            Vec::from_iter(all.filter(|(_, id, node)| node == target && wanted(*id)).map(|(pid, ..)| pid))
        };
        match fault.kind {
            KillNode | WipeNode => self.history().harm(target, fault.lasts + AFTERMATH),
            KillAgent | UpgradeAgent | FreezeNode | IsolateNode if fault.lasts > self.node_expiry / 2 => {
                self.history().harm(target, fault.lasts + AFTERMATH)
            }
            KillAgent => self.history().add(Event::AgentKilled { node: target.into() }),
            KillMaster | KillContainer => self.history().harm(target, Duration::from_millis(500)),
            _ => {}
        }
        let mut stopped = vec![target.to_owned()];
        let result = match fault.kind {
            KillLeader | KillServer | KillAgent | RestartServer | UpgradeAgent => {
                let is_gentle = matches!(fault.kind, RestartServer | UpgradeAgent);
                self.end(target, if is_gentle { Signal::TERM } else { Signal::KILL }).await?;
                meanwhile.await
            }
            KillAllServers | PowerCut => {
                let disks = || self.disks.values().filter(|_| fault.kind == PowerCut);
                anyhow::ensure!(fault.kind != PowerCut || !self.disks.is_empty(), "this cluster has no faulty disks");
                // From this instant nothing more is synced, though the servers live a moment longer.
                disks().for_each(|disk| disk.lose_power());
                for server in &servers {
                    dev.signal(server, Signal::KILL).await?;
                }
                for server in &servers {
                    self.end(server, Signal::KILL).await?;
                }
                disks().for_each(|disk| disk.regain_power());
                stopped = servers;
                meanwhile.await
            }
            FreezeLeader | FreezeServer | FreezeNode | FreezeMaster => {
                let pids = if fault.kind == FreezeMaster {
                    processes(&|id| id.is_master())
                } else {
                    Vec::from_iter(dev.pid(target).await?)
                };
                let _thaw = Thaw(pids.clone());
                signal_all(pids, Signal::STOP);
                meanwhile.await
            }
            Partition | PartitionOneWay | IsolateNode | Delay => {
                let others = servers.into_iter().filter(|server| server != target).collect();
                let rule = match fault.kind {
                    Delay => Rule::Delay {
                        server: target.into(),
                        by: self.pick(vec![5, 20, 100]).map(Duration::from_millis).unwrap_or_default(),
                    },
                    PartitionOneWay => {
                        let outward = self.pick(vec![true, false]) == Some(true);
                        Rule::Cut { one: target.into(), others, outward, inward: !outward }
                    }
                    _ => Rule::Cut { one: target.into(), others, outward: true, inward: true },
                };
                let _in_force = self.proxies.impose(rule);
                meanwhile.await
            }
            FullDisk => {
                let disk = self.disks.get(target).context("this cluster has no faulty disks")?;
                disk.set_full(true);
                let result = meanwhile.await;
                // It may be on its way out, over a write that failed a moment ago.
                self.end(target, Signal::KILL).await?;
                disk.set_full(false);
                result
            }
            DamageStore => self.with_a_damaged_store(target, meanwhile).await?,
            WipeStore | RejoinServer | TransferLead | BackUp | DrainNode => {
                return Box::pin(self.operate(fault, target, meanwhile)).await;
            }
            UnhealthyNode => return Box::pin(self.with_a_failed_disk(target, meanwhile)).await,
            HogMemory => return Box::pin(self.with_a_hog(meanwhile)).await,
            ClockJump => {
                anyhow::ensure!(self.has_faulty_clocks, "this cluster has no faulty clocks");
                self.set_clock(target, self.pick(vec!["+2y", "-1h"]).unwrap_or_default())?;
                let result = meanwhile.await;
                self.set_clock(target, "+0")?;
                result
            }
            KillNode | WipeNode => {
                self.end(target, Signal::KILL).await?;
                signal_all(processes(&|_| true), Signal::KILL);
                hawser_node::stop_all_containers(&hawser_host::Host::system(), &dev.layout.data(target)).await?;
                if fault.kind == WipeNode {
                    fs::remove_dir_all(dev.layout.data(target))?;
                }
                meanwhile.await
            }
            KillMaster | KillContainer => {
                signal_all(self.pick(processes(&|id| id.is_master() == (fault.kind == KillMaster))), Signal::KILL);
                meanwhile.await
            }
        };
        if !matches!(
            fault.kind,
            FreezeLeader
                | FreezeServer
                | FreezeNode
                | FreezeMaster
                | Partition
                | PartitionOneWay
                | IsolateNode
                | Delay
                | ClockJump
                | KillMaster
                | KillContainer
        ) {
            for name in stopped {
                if let Err(error) = self.restart(&name).await {
                    self.history().violation(format_args!("after {}, {error}", fault.kind));
                    // A faulty disk is in memory, and the evidence would go with it.
                    if self.disks.contains_key(&name) {
                        copy_into(&dev.layout.data(&name), &dev.layout.0.join(format!("{name}.failed")))?;
                    }
                }
            }
        }
        Ok(result)
    }

    /// Sets a process's wall clock off by an amount in libfaketime's words, such as `+2y`. It takes up to a second.
    pub fn set_clock(&self, name: &str, offset: &str) -> Result<()> {
        Ok(hawser_config::write_private(&clock_file(self.dev(), name), offset.as_bytes())?)
    }

    pub(super) async fn end(&self, name: &str, signal: Signal) -> Result<()> {
        self.dev().signal(name, signal).await?;
        while self.dev().pid(name).await?.is_some() {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}

/// Whatever becomes of the run, nothing is left frozen.
struct Thaw(Vec<i32>);

impl Drop for Thaw {
    fn drop(&mut self) {
        signal_all(self.0.drain(..), Signal::CONT);
    }
}
