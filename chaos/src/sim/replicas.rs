//! Looks inside every replica after each of its steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use hawser_server::Server;
use hawser_state::Facts;
use hawser_state::index::Demand;
use hawser_world::Process;
use parking_lot::Mutex;

use crate::History;

#[derive(Clone)]
pub(super) struct Replicas {
    history: History,
    /// The state after each command, as the first replica to get there had it.
    states: Arc<Mutex<BTreeMap<u64, Facts>>>,
    servers: Arc<Mutex<BTreeMap<String, Weak<Server>>>>,
}

impl Replicas {
    pub fn new(history: History) -> Self {
        Self { history, states: Arc::default(), servers: Arc::default() }
    }

    pub fn watch(&self, process: &Process, server: &Arc<Server>) {
        let (all, name, server) = (self.clone(), process.name().to_owned(), Arc::downgrade(server));
        self.servers.lock().insert(name.clone(), server.clone());
        let mut checked = None;
        process.observe_with(move || {
            let Some(server) = server.upgrade() else { return };
            server.inspect(|index, cluster| {
                if checked.replace(index) == Some(index) {
                    return;
                }
                for violation in cluster.check() {
                    all.history.violation(format_args!("on {name} at index {index}, {violation}"));
                }
                // A replica that has only just restored a snapshot does not know its index.
                if index > 0
                    && all.states.lock().entry(index).or_insert_with(|| cluster.facts().clone()) != cluster.facts()
                {
                    all.history.violation(format_args!("{name} differs from another replica at index {index}"));
                }
            });
        });
    }

    /// What keeps the replicas from being at rest: the members up and no others, equal, and with every counter at zero.
    pub fn unrest(&self, members: &BTreeSet<String>) -> Option<String> {
        let running = self.servers.lock().clone().into_iter().filter_map(|(name, it)| Some((name, it.upgrade()?)));
        let (names, servers): (BTreeSet<_>, Vec<_>) = running.filter(|(_, it)| !it.service().is_waiting()).unzip();
        let is_settled = |server: &Arc<Server>| {
            let view = server.service().view().borrow().clone();
            !view.is_joint
                && view.seats.iter().all(|it| it.votes)
                && view.seats.iter().map(|it| &it.member.name).eq(members)
        };
        let states: Vec<_> = servers.iter().map(|server| server.inspect(|_, cluster| cluster.clone())).collect();
        let Some(index) = states.first().map(|it| it.index()) else { return Some("no server runs".into()) };
        let is_empty = index.used == Default::default()
            && index.demand == Demand::default()
            && index.unlaunched.is_empty()
            && states[0].facts().leftovers.is_empty();
        match () {
            () if names != *members => Some(format!("the servers that run are {names:?}, and the members {members:?}")),
            () if !servers.iter().all(is_settled) => Some("a change of the servers is half made".into()),
            () if states.iter().any(|state| *state != states[0]) => Some("the replicas differ".into()),
            () => (!is_empty).then(|| format!("counters are not zero: {:?}, {:?}", index.used, index.demand)),
        }
    }
}
