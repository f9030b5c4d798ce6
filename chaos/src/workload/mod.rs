//! Ordinary clients, which record what they ask and what they are told.

mod auditor;
mod gangs;
mod hadoop;
mod operator;
mod owner;
mod people;
mod uploader;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use hawser_client::{Client, ClientConfig};
use hawser_config::Token;
use hawser_host::{Host, Task};
use hawser_model::{ApplicationFilter, ApplicationId, LaunchSpec, NodeState, Resources};
use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Event, History};
pub(crate) use people::GANG_JOB;

/// The size of every task. A node holds as many as it has vcores.
pub(crate) fn task_size() -> Resources {
    Resources::new(256, 1)
}

/// Whether an application of this name is the workload's, and not a user's own.
pub(crate) fn is_own(name: &str) -> bool {
    name.ends_with("-of-the-workload")
}

/// Gives the command of a task that marks its start, and lasts this long.
pub(crate) type TaskCommand = Box<dyn Fn(Duration) -> LaunchSpec + Send + Sync>;

pub(crate) struct Workload {
    pub history: History,
    pub task: TaskCommand,
    /// How long a client rests between its steps, at most.
    pub pace: Duration,
    /// Whether to time grants, which takes a steady stream of them.
    pub probes: bool,
    pub seed: u64,
}

struct Shared {
    plan: Workload,
    token: Token,
    random: Mutex<Xoshiro256PlusPlus>,
    acknowledged: Mutex<Vec<ApplicationId>>,
    keys: Mutex<u64>,
    queues_are_set: CancellationToken,
    winding_down: CancellationToken,
}

/// One client.
struct Actor {
    shared: Arc<Shared>,
    client: Client,
}

pub(crate) struct Running {
    observer: Actor,
    actors: Vec<(&'static str, Task<anyhow::Result<()>>)>,
    _leaders: Task,
}

impl Workload {
    /// `host_of` gives the process of each client, by its name.
    pub fn start(self, config: &ClientConfig, host_of: impl Fn(&'static str) -> Host) -> Running {
        let random = Mutex::new(SeedableRng::seed_from_u64(self.seed));
        let (acknowledged, keys, queues_are_set, winding_down) = Default::default();
        let shared = Arc::new(Shared {
            plan: self,
            token: config.token.clone(),
            random,
            acknowledged,
            keys,
            queues_are_set,
            winding_down,
        });
        let actor =
            |name| Actor { shared: shared.clone(), client: Client::new(host_of(name), config).with_patience(None) };
        let mut actors = Vec::new();
        macro_rules! spawn {
            ($name:literal, $act:ident $(, $argument:expr)?) => {{
                let actor = actor($name);
                actors.push(($name, actor.client.connection.host().clone().spawn(actor.$act($($argument)?).err_into())));
            }};
        }
        spawn!("operator", change_queues);
        spawn!("submitter", run_jobs);
        spawn!("writer", submit_and_kill);
        spawn!("uploader", upload_and_download);
        spawn!("owner", keep_a_service);
        spawn!("reader", read_anywhere);
        spawn!("first-gangs", run_gangs);
        spawn!("second-gangs", run_gangs);
        spawn!("auditor", audit, false);
        spawn!("hadoop-master", audit_by_hadoop);
        if shared.plan.probes {
            spawn!("submitter", run_jobs);
            spawn!("probe", audit, true);
        }
        let observer = actor("observer");
        let leaders =
            observer.client.connection.host().spawn(note_leaders(observer.client.clone(), shared.plan.history.clone()));
        Running { observer, actors, _leaders: leaders }
    }
}

async fn note_leaders(client: Client, history: History) {
    while let Ok(leader) = client.connection.leader().await {
        history.add(Event::Leader { term: leader.term, name: leader.name.clone() });
        client.connection.replaced(&leader).await;
    }
}

impl Running {
    /// For a cluster whose faults have all been mended: everything must end, and nothing may be left in use.
    pub async fn wind_down(self, patience: Duration) {
        let Actor { shared, client } = &self.observer;
        let history = &shared.plan.history;
        shared.winding_down.cancel();
        for (name, actor) in self.actors {
            match timeout(patience, actor).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => history.violation(format_args!("the {name} was refused: {error}")),
                Err(_) => {
                    return history
                        .violation(format_args!("the {name} is still waiting, {patience:?} after the last fault"));
                }
            }
        }
        let mut left = String::from("it does not answer");
        let drained = async {
            loop {
                let running = client.list(&ApplicationFilter::default()).await?;
                let nodes = client.nodes().await?;
                let mut nodes = nodes.iter().filter(|it| {
                    it.used != Resources::default() || it.containers > 0 || it.state != NodeState::Running
                });
                left = match (running.first(), nodes.next()) {
                    (Some(application), _) => {
                        format!("{application:?}, {:?}", client.details(application.id).await?.why)
                    }
                    (_, Some(node)) => format!("{node:?}"),
                    (None, None) => return self.observer.read_everything().await,
                };
                sleep(Duration::from_millis(200)).await;
            }
        };
        match timeout(patience, drained).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => history.violation(format_args!("the last reads were refused: {error}")),
            Err(_) => {
                history.violation(format_args!("the cluster has not come to rest {patience:?} after its work: {left}"))
            }
        }
    }
}

impl Actor {
    fn history(&self) -> &History {
        &self.shared.plan.history
    }

    fn number(&self, range: RangeInclusive<u64>) -> u64 {
        self.shared.random.lock().random_range(range)
    }

    fn chance(&self, percent: u64) -> bool {
        self.number(0..=99) < percent
    }

    /// One that is to be stopped never ends by itself, so that it is found if it is orphaned.
    fn task(&self, will_be_stopped: bool) -> LaunchSpec {
        if will_be_stopped {
            return (self.shared.plan.task)(Duration::from_secs(86_400));
        }
        (self.shared.plan.task)(Duration::from_millis(self.number(0..=if self.chance(20) { 3000 } else { 400 })))
    }

    fn pause(&self) -> Duration {
        Duration::from_millis(self.number(1..=self.shared.plan.pace.as_millis() as u64))
    }

    /// Returns whether there is more to do.
    async fn rest(&self) -> bool {
        sleep(self.pause()).await;
        !self.shared.winding_down.is_cancelled()
    }
}
