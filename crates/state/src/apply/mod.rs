//! Applies one command. Each handler checks everything before it changes anything.

mod administration;
mod admission;
mod applications;
mod attempts;
mod clock;
mod containers;
mod masters;
mod nodes;
mod preemption;
mod queues;
mod renewal;
mod resizing;
mod services;
mod upkeep;

use std::collections::BTreeSet;
use std::sync::Arc;

use hawser_model::{ApplicationId, NodeId, UnixMs};

use crate::command::Agent;
use crate::{Application, Archived, Cluster, Command, Effect, Leftover, Order, Refusal};
pub use renewal::Revival;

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
        let reply = step.run(command);
        step.settle();
        reply.inspect(|_| self.facts.time = Some(now))
    }
}

impl Step<'_> {
    fn run(&mut self, command: Command) -> Result<Reply, Refusal> {
        let done = |()| Reply::Done;
        match command {
            Command::Reserve(command) => self.reserve(command).map(Reply::Application),
            Command::Submit(command) => self.submit(command).map(Reply::Application),
            Command::Kill(command) => self.kill(command).map(done),
            Command::Adjust(command) => self.adjust(command).map(done),
            Command::FailAttempt(command) => self.fail_attempt_on_request(command).map(done),
            Command::AskResize(command) => self.ask_resize(command).map(done),
            Command::Grow(command) => self.grow(command).map(done),
            Command::RenewToken(command) => self.renew_token(command).map(done),
            Command::SetQueues(command) => self.set_queues(command).map(done),
            Command::PruneQueues(_) => self.prune_queues().map(done),
            Command::ChangeService(command) => self.change_service(command).map(done),
            Command::Publish(command) => self.publish(command).map(done),
            Command::Admit(command) => self.admit(command).map(done),
            Command::Warn(command) => self.warn(command).map(done),
            Command::Preempt(command) => self.preempt(command).map(done),
            Command::Cleared(command) => self.cleared(command).map(done),
            Command::TrimHistory(command) => self.trim_history(command).map(done),
            Command::Register(command) => self.register(command).map(done),
            Command::Amend(command) => self.amend(command).map(done),
            Command::Acknowledge(command) => self.acknowledge(command).map(done),
            Command::Finish(command) => self.finish(command).map(done),
            Command::ExpireMaster(command) => self.expire_master(command).map(done),
            Command::Place(command) => self.place(command).map(done),
            Command::ExpireGrants(command) => self.expire_grants(command).map(done),
            Command::Join(command) => self.join(command).map(Reply::Joined),
            Command::Describe(command) => self.describe(command).map(done),
            Command::Report(command) => self.report(command).map(done),
            Command::Reconcile(command) => self.reconcile(command).map(done),
            Command::Lose(command) => self.lose(command).map(done),
            Command::EditNodes(command) => self.edit_nodes(command).map(done),
            Command::Vacate(command) => self.vacate(command).map(done),
            Command::SetHosts(command) => self.set_hosts(command).map(done),
            Command::EditLabels(command) => self.edit_labels(command).map(done),
            Command::Audited(command) => self.audited(command),
            Command::BeginMemberChange(command) => self.begin_member_change(command).map(done),
            Command::EndMemberChange(command) => self.end_member_change(command).map(done),
            Command::RaiseLevel(command) => self.raise_level(command).map(done),
            Command::MoveClock(command) => self.move_clock(command).map(done),
            Command::Examine(command) => {
                self.effects.push(Effect::Examine(command.mark));
                Ok(Reply::Done)
            }
        }
    }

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
        let is_there = |node: &&NodeId| !facts.nodes[node.index()].is_lost;
        for &node in application.nodes.iter().filter(|_| submission.is_hadoop).filter(is_there) {
            facts.leftovers.insert(Leftover { node, application: id });
            self.effects.push(Effect::Order(node, Order::Clear(id)));
        }
    }
}
