//! Applies one command. Each handler checks everything before it changes anything.

mod applications;
mod containers;
mod masters;
mod nodes;

use std::collections::BTreeSet;
use std::sync::Arc;

use hawser_model::{ApplicationId, UnixMs};

use crate::command::Agent;
use crate::{Application, Archived, Cluster, Command, Effect, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    Application(ApplicationId),
    Joined(Agent),
}

struct Step<'a> {
    cluster: &'a mut Cluster,
    now: UnixMs,
    effects: &'a mut Vec<Effect>,
    touched: BTreeSet<ApplicationId>,
}

impl Cluster {
    /// `now` is the time that the leader stamped on the entry. It may go backwards.
    pub fn apply(&mut self, now: UnixMs, command: Command, effects: &mut Vec<Effect>) -> Result<Reply, Refusal> {
        let mut step = Step { cluster: self, now, effects, touched: BTreeSet::new() };
        let done = |()| Reply::Done;
        let reply = match command {
            Command::Reserve(command) => step.reserve(command).map(Reply::Application),
            Command::Submit(command) => step.submit(command).map(Reply::Application),
            Command::Kill(command) => step.kill(command).map(done),
            Command::TrimHistory(command) => step.trim_history(command).map(done),
            Command::Register(command) => step.register(command).map(done),
            Command::Amend(command) => step.amend(command).map(done),
            Command::Acknowledge(command) => step.acknowledge(command).map(done),
            Command::Finish(command) => step.finish(command).map(done),
            Command::ExpireMaster(command) => step.expire_master(command).map(done),
            Command::Place(command) => step.place(command).map(done),
            Command::ExpireGrants(command) => step.expire_grants(command).map(done),
            Command::Join(command) => step.join(command).map(Reply::Joined),
            Command::Describe(command) => step.describe(command).map(done),
            Command::Report(command) => step.report(command).map(done),
            Command::Reconcile(command) => step.reconcile(command).map(done),
            Command::Lose(command) => step.lose(command).map(done),
        };
        step.settle();
        reply
    }
}

impl Step<'_> {
    /// The only way to change an application, so that none is left out of [`Step::settle`].
    fn edit(&mut self, id: ApplicationId) -> &mut Application {
        self.touched.insert(id);
        Arc::make_mut(
            self.cluster.facts.applications.get_mut(&id).expect("handlers edit only applications that they found"),
        )
    }

    /// Indexes each application that the command changed, and archives those that have ended and hold nothing.
    fn settle(self) {
        for id in self.touched {
            let application = self.cluster.facts.applications[&id].clone();
            if application.ending.is_some() && application.containers.is_empty() {
                self.effects.push(Effect::Archive(Box::new(self.cluster.record(&application))));
                let Cluster { facts, index } = self.cluster;
                facts.applications.remove(&id);
                facts.archive.push_back(Archived {
                    id,
                    user: application.user.clone(),
                    key: application.submission.key.clone(),
                });
                index.demand.remove(id);
                index.archived.insert(id);
            } else {
                self.cluster.index.demand.update(&application);
            }
            self.effects.push(Effect::Changed(id));
        }
    }
}
