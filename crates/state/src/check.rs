//! The one invariant checker, shared by tests and by anything else that doubts a replica.

use std::collections::BTreeSet;
use std::fmt;

use hawser_model::{NodeState, Resources};

use crate::index::Index;
use crate::{Application, Asks, Cluster, Event, Leftover, Node, Phase, Stage, StopReason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: &'static str,
    pub subject: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} breaks the rule that {}", self.subject, self.rule)
    }
}

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn expect(&mut self, holds: bool, subject: impl fmt::Display, rule: &'static str) {
        if !holds {
            self.0.push(Violation { rule, subject: subject.to_string() });
        }
    }
}

impl Cluster {
    /// Recounts from scratch what `apply` tracks step by step. It takes time in proportion to the whole state.
    pub fn check(&self) -> Vec<Violation> {
        let mut findings = Findings::default();
        let recounted = Index::build(&self.facts);
        findings.expect(recounted == self.index, "the index", "it equals a recount");
        findings.expect(recounted.node_ids.len() == self.facts.nodes.len(), "the node list", "names are unique");
        findings.expect(recounted.archived.len() == self.facts.archive.len(), "the archive", "ids are unique");
        for (node, load) in self.facts.nodes.iter().zip(&recounted.loads) {
            let name = &node.spec.name;
            let usable = self.queues().scheduling.usable(&node.spec.capacity);
            findings.expect(node.shrunk || load.used.fits_in(&usable), name, "no node is overcommitted");
            let is_out = node.is_lost || node.state == NodeState::Decommissioned;
            findings.expect(!is_out || load.containers.is_empty(), name, "a lost or drained node holds nothing");
            findings.expect(**node == Node::clone(node).settled(), name, "a node's state follows from the rest");
        }
        for Leftover { node, application } in &self.facts.leftovers {
            let is_owed =
                self.application(*application).is_none() && self.node(*node).is_some_and(|node| !node.is_lost);
            findings.expect(is_owed, application, "only running nodes are to clear files, and only of what has ended");
        }
        let issued = self.facts.applications.keys().chain(self.facts.reserved.keys()).chain(&recounted.archived);
        let mut seen = BTreeSet::new();
        for id in issued {
            findings.expect(seen.insert(id), id, "an id is reserved, live or archived, and only one of them");
            let is_counted =
                id.cluster_timestamp != self.facts.identity.timestamp || id.number < self.facts.next_application;
            findings.expect(is_counted, id, "ids lie below the next to be issued");
        }
        for (name, service) in &self.facts.services {
            findings.expect(service.version <= self.facts.service_ledger.latest, name, "its version has been issued");
            let is_fit = |it: &Application| !service.is_paused && it.user == service.user;
            let may_run = self.live(service.application).ok().is_none_or(is_fit);
            findings.expect(may_run, name, "a service runs as its owner, and not while it is paused");
        }
        let mut serials = BTreeSet::new();
        for application in self.facts.applications.values() {
            self.check_application(application, &mut findings);
            for container in application.containers.values() {
                let grant = &container.grant;
                let is_fresh = grant.serial < self.facts.next_serial && serials.insert(grant.serial);
                findings.expect(is_fresh, grant.id, "a serial is issued once");
                let is_housed = self.node(grant.node).is_some_and(|node| node.incarnation == grant.incarnation);
                findings.expect(is_housed, grant.id, "a container is on its node's current incarnation");
            }
        }
        findings.0
    }

    fn check_application(&self, application: &Application, findings: &mut Findings) {
        let (id, attempt) = (application.id, &application.attempt);
        findings.expect(
            !self.queues().spec(self.queue_of(application)).is_parent,
            id,
            "its queue exists, and is a leaf",
        );
        findings.expect(
            application.is_admitted || application.containers.is_empty(),
            id,
            "what is held back has nothing",
        );
        let used =
            application.containers.values().fold(Resources::default(), |sum, it| sum.plus(&it.grant.key.shape.size));
        findings.expect(used == application.used, id, "its use is the sum of its containers");

        let mut asks = Asks::default();
        attempt.asks.groups().for_each(|(key, group)| asks.set(Asks::rows_of(key, group), group.since));
        findings.expect(asks == attempt.asks, id, "its asks equal a recount");
        let may_ask = application.ending.is_none() && attempt.stage == Stage::Registered;
        findings.expect(may_ask || asks.pending() == 0, id, "only a registered master has asks");

        let is_managed = application.submission.master.is_some();
        match application.ending {
            Some(_) => {
                findings.expect(!application.containers.is_empty(), id, "what has ended and holds nothing is archived")
            }
            None => findings.expect(
                application.master_container().is_some() == (is_managed && attempt.stage != Stage::Waiting),
                id,
                "a managed master has a container unless it is waiting for one",
            ),
        }
        for (&container, held) in &application.containers {
            let is_issued = container == held.grant.id
                && container.application() == id
                && (container.attempt.number, container.sequence()) < (attempt.id.number, attempt.next_container);
            findings.expect(is_issued, container, "a container's id was issued by its application");
            let may_run = Some(container) == attempt.master || (application.ending.is_none() && !container.is_master());
            let is_stopping = matches!(held.phase, Phase::Stopping { .. });
            findings.expect(may_run || is_stopping, container, "whatever has no more use is stopping");
            let is_preempted = matches!(held.phase, Phase::Stopping { reason: StopReason::Preempted, .. });
            let was_told = held.warned_at.is_some() || held.grant.ends_by().is_some();
            findings.expect(!is_preempted || was_told, container, "a warning comes before preemption");
            let may_grow =
                held.wanted_size.as_ref().is_none_or(|size| !is_stopping && held.grant.key.shape.size.fits_in(size));
            findings.expect(may_grow, container, "only a container in use waits to grow, and to no less than it has");
            let is_at_home = self.node(held.grant.node).is_none_or(|node| application.can_run_on(&node.spec));
            findings.expect(is_at_home, container, "stock NodeManagers run only Hadoop's applications");
        }

        let (mut granted, mut completed) = (BTreeSet::new(), BTreeSet::new());
        for event in &attempt.outbox.events {
            match event {
                Event::Granted(grant) => {
                    let is_first = !completed.contains(&grant.id) && granted.insert(grant.id);
                    findings.expect(is_first, grant.id, "a grant is announced once, before its completion");
                }
                Event::Completed(ended) => {
                    let is_last = !application.containers.contains_key(&ended.id) && completed.insert(ended.id);
                    findings.expect(is_last, ended.id, "a completion is announced once, after its room is free");
                }
                Event::NodeChanged(..)
                | Event::Resized { .. }
                | Event::ResizeRefused(_)
                | Event::Amended
                | Event::Warned(_)
                | Event::TokenRenewed => {}
            }
        }
        for container in granted.difference(&completed) {
            findings.expect(
                application.containers.contains_key(container),
                container,
                "no container vanishes unannounced",
            );
        }
    }
}
