//! Simulated nodes, and masters that keep the cluster busy.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use hawser_api::token::Permit;
use hawser_client::{Client, Connection, Master};
use hawser_config::NodeConfig;
use hawser_host::{Host, Task};
use hawser_model::{
    ApplicationId, AskKey, ContainerId, Event, ExitCode, LaunchSpec, MasterEndpoint, NodeSpec, Resources, Signal,
    Submission,
};
use hawser_node::{Adopted, Agent, Executor, MemoryJournal, Process};

const NODES_PER_RACK: usize = 40;
const JOIN_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub nodes: usize,
    pub nodes_per_connection: usize,
    pub masters: usize,
    /// How many containers each master keeps between its ask and their completion.
    pub window: u32,
}

/// The real agent, speaking the real protocol, with its journal in memory and no processes.
pub struct SimulatedNodes {
    _agents: Vec<Agent>,
}

struct NoProcesses;

#[async_trait]
impl Executor for NoProcesses {
    async fn adopt(&self) -> io::Result<Vec<Adopted>> {
        Ok(Vec::new())
    }

    async fn start(&self, _: Permit, _: LaunchSpec) -> io::Result<Box<dyn Process>> {
        Err(io::Error::other("a simulated node runs nothing"))
    }

    async fn discard(&self, _: Vec<ContainerId>) -> io::Result<()> {
        Ok(())
    }

    async fn signal(&self, _: ContainerId, _: Signal) -> io::Result<()> {
        Ok(())
    }

    async fn clear(&self, _: Option<Vec<ApplicationId>>) -> io::Result<()> {
        Ok(())
    }
}

impl SimulatedNodes {
    /// They have the label `simulated`, so that real work stays off them. `node_file` gives the servers and the token.
    pub async fn join(client: &Client, node_file: &Path, load: Load) -> Result<Self> {
        Self::join_with(client, node_file, load, 128).await
    }

    /// Each has room for `slots` tasks.
    pub(crate) async fn join_with(client: &Client, node_file: &Path, load: Load, slots: u64) -> Result<Self> {
        let config = NodeConfig::read(node_file)?.cluster;
        let (mut agents, numbers) = (Vec::new(), Vec::from_iter(0..load.nodes));
        for group in numbers.chunks(load.nodes_per_connection.max(1)) {
            let connection = Connection::open(Host::system(), &config);
            for number in group {
                let spec = NodeSpec {
                    rack: format!("/rack-{}", number / NODES_PER_RACK).parse()?,
                    partition: task_key().shape.partition,
                    ..NodeSpec::new(
                        format!("simulated-{number}").parse()?,
                        format!("simulated-{number}.invalid:7110"),
                        Resources::new(slots << 10, slots),
                    )
                };
                agents.push(
                    Agent::start(connection.clone(), spec, Box::new(MemoryJournal::default()), Arc::new(NoProcesses))
                        .await?,
                );
            }
        }
        let all_joined = async {
            while client.nodes().await?.iter().filter(|node| node.spec.partition.is_some()).count() < load.nodes {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            anyhow::Ok(())
        };
        tokio::time::timeout(JOIN_TIMEOUT, all_joined).await.context("the simulated nodes did not all join")??;
        Ok(Self { _agents: agents })
    }
}

pub(crate) fn task_key() -> AskKey {
    let mut key = AskKey::new(0, Resources::new(1024, 1));
    key.shape.partition = "simulated".parse().ok();
    key
}

/// Submits an application whose master is the caller.
pub async fn unmanaged_master(client: &Client, name: &str) -> Result<Master> {
    let token = client.submit(Submission { name: name.into(), ..Default::default() }).await?.master_token;
    let connection = client.connection.with_token(&token.context("an unmanaged master was given no token")?);
    Ok(Master::register(&connection, MasterEndpoint::default()).await?.0)
}

/// Masters that release each container as soon as it is granted, and ask for another as soon as its end is confirmed.
pub struct Churn {
    completed: Arc<AtomicU64>,
    masters: Vec<Task<Result<()>>>,
}

impl Churn {
    pub async fn start(client: &Client, load: Load) -> Result<Self> {
        let (completed, mut masters) = (Arc::new(AtomicU64::new(0)), Vec::new());
        for _ in 0..load.masters {
            let master = unmanaged_master(client, "churn").await?;
            masters.push(Host::system().spawn(churn(master, load.window, completed.clone())));
        }
        Ok(Self { completed, masters })
    }

    /// Containers committed, signed, delivered, released, and confirmed by their nodes.
    pub fn completed(&self) -> u64 {
        self.completed.load(Relaxed)
    }

    /// Fails if a master has, or if one was ever granted more than it asked for, or an id twice.
    pub async fn stop(self) -> Result<()> {
        for master in self.masters {
            tokio::time::timeout(Duration::ZERO, master).await.unwrap_or(Ok(()))?;
        }
        Ok(())
    }
}

async fn churn(mut master: Master, window: u32, completed: Arc<AtomicU64>) -> Result<()> {
    let (mut held, mut asked, mut last) = (0, 0, None);
    loop {
        if held + asked < window {
            asked = window - held;
            master.ask(task_key(), asked);
        }
        for event in master.exchange(Duration::from_secs(1)).await?.events {
            match event {
                Event::Granted(container) => {
                    ensure!(
                        asked > 0 && last < Some(container.id),
                        "{} was not asked for, or came twice",
                        container.id
                    );
                    (held, asked, last) = (held + 1, asked - 1, Some(container.id));
                    master.release(container.id);
                }
                Event::Completed(ended) => {
                    ensure!(held > 0 && ended.exit.code == ExitCode::ABORTED, "{} ended with {}", ended.id, ended.exit);
                    held -= 1;
                    completed.fetch_add(1, Relaxed);
                }
                Event::Warned(id) => anyhow::bail!("{id} is to be preempted"),
                Event::NodeChanged(change) => anyhow::bail!("{} became {}", change.node, change.state),
            }
        }
    }
}
