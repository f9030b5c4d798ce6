//! Applies one command. Each handler checks everything before it changes anything.

mod admission;
mod applications;
mod attempts;
mod containers;
mod masters;
mod nodes;
mod preemption;
mod queues;
mod resizing;

use std::collections::BTreeSet;
use std::sync::Arc;

use hawser_model::{ApplicationId, NodeId, NodeState, UnixMs};

use crate::command::Agent;
use crate::{Application, Archived, Cluster, Command, Effect, Leftover, Order, Refusal};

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
            Command::Adjust(command) => step.adjust(command).map(done),
            Command::FailAttempt(command) => step.fail_attempt_on_request(command).map(done),
            Command::AskResize(command) => step.ask_resize(command).map(done),
            Command::Grow(command) => step.grow(command).map(done),
            Command::RenewToken(command) => step.renew_token(command).map(done),
            Command::SetQueues(command) => step.set_queues(command).map(done),
            Command::PruneQueues(_) => step.prune_queues().map(done),
            Command::Admit(command) => step.admit(command).map(done),
            Command::Warn(command) => step.warn(command).map(done),
            Command::Preempt(command) => step.preempt(command).map(done),
            Command::Cleared(command) => step.cleared(command).map(done),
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
    fn settle(mut self) {
        for id in std::mem::take(&mut self.touched) {
            let Cluster { facts, index } = &mut *self.cluster;
            let application = facts.applications.get_mut(&id).expect("only this step archives");
            if application.meter.rate != application.used {
                let Application { meter, used, .. } = Arc::make_mut(application);
                meter.set_rate(used, self.now);
            }
            if application.ending.is_some() && application.containers.is_empty() {
                self.archive(id);
            } else {
                index.update_application(&facts.queues, application);
            }
            self.effects.push(Effect::Changed(id));
        }
    }

    fn archive(&mut self, id: ApplicationId) {
        let application = self.cluster.facts.applications.remove(&id).expect("it was just found");
        self.effects.push(Effect::Archive(Box::new(self.cluster.record(&application))));
        let Cluster { facts, index } = &mut *self.cluster;
        let (user, submission) = (application.user.clone(), &application.submission);
        facts.archive.push_back(Archived { id, user, key: submission.key.clone() });
        index.remove_application(&facts.queues, id);
        index.archived.insert(id);
        // A lost node removes everything before it joins again.
        let is_running = |node: &&NodeId| facts.nodes[node.index()].state == NodeState::Running;
        for &node in application.nodes.iter().filter(|_| submission.is_hadoop).filter(is_running) {
            facts.leftovers.insert(Leftover { node, application: id });
            self.effects.push(Effect::Order(node, Order::Clear(id)));
        }
    }
}
