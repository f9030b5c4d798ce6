//! One instance, as its master has it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hawser_host::Task;
use hawser_model::limits::{REMARK_BYTES, keep_end};
use hawser_model::service::{Component, Instance, InstanceState, Restart};
use hawser_model::{AskKey, Container, Exit, ExitCode, LaunchSpec, NodeName};
use tokio::time::Instant;

use super::check::Health;

pub(super) struct Slot {
    /// What is published, and so what the next master knows.
    pub record: Instance,
    /// What the cluster has been asked for.
    pub ask: Option<AskKey>,
    /// Whether it should have a container now.
    pub is_due: bool,
    pub not_before: Instant,
    /// Nodes that could not start it. They are avoided for a moment of its next ask.
    pub avoided: BTreeSet<NodeName>,
    pub avoids_until: Option<Instant>,
    /// Unless it was ready when this master took over.
    pub grant: Option<Container>,
    pub has_ports: bool,
    /// To be sent once the record is published.
    pub launch: Option<LaunchSpec>,
    /// Until its node has taken that.
    pub sending_bytes: usize,
    /// Finds its ports, or starts and checks it.
    pub work: Option<Task>,
    pub is_released: bool,
    /// By this master's own latest check.
    pub is_passing: bool,
    /// Why it is not ready, or why it could not be placed.
    pub hindrance: String,
    ready_since: Option<Instant>,
    /// Placements in a row that were of no use.
    misses: u32,
    once_stopped: InstanceState,
}

fn backoff(component: &Component, in_a_row: u32) -> Duration {
    component.backoff.saturating_mul(2u32.saturating_pow(in_a_row.saturating_sub(1))).min(component.max_backoff)
}

impl Slot {
    pub fn new(record: Instance, now: Instant) -> Self {
        Self {
            ask: None,
            is_due: false,
            not_before: now,
            avoided: BTreeSet::new(),
            avoids_until: None,
            grant: None,
            has_ports: false,
            launch: None,
            sending_bytes: 0,
            work: None,
            is_released: false,
            is_passing: false,
            hindrance: String::new(),
            ready_since: (record.state == InstanceState::Ready).then_some(now),
            misses: 0,
            once_stopped: InstanceState::Waiting,
            record,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.record.state, InstanceState::Unready | InstanceState::Ready)
    }

    /// Whether it has failed with its recipe, and has never been ready with it.
    pub fn is_failing(&self) -> bool {
        !self.record.is_proven && self.record.failures > 0
    }

    pub fn granted(&mut self, container: Container) {
        let record = &mut self.record;
        (record.state, record.container) = (InstanceState::Placed, Some(container.id));
        (self.ask, self.is_due, self.has_ports, self.is_released) = (None, false, false, false);
        // It waited out the avoidance, so there is nowhere else.
        if self.avoided.contains(&container.node) {
            self.avoided.clear();
        }
        (self.avoids_until, self.grant) = (None, Some(container));
    }

    pub fn settle_at(&mut self, host: String, ports: BTreeMap<String, u32>) {
        self.record.node = self.grant.as_ref().map(|it| it.node.clone());
        (self.record.host, self.record.ports, self.has_ports, self.work) = (host, ports, true, None);
        (self.misses, self.hindrance) = (0, String::new());
    }

    /// Its container is of no use, as a port is taken there. That is no failure of its recipe.
    pub fn misplaced(&mut self, component: &Component, cause: String, now: Instant) {
        self.avoided.extend(self.grant.as_ref().map(|it| it.node.clone()));
        self.stop();
        self.put_off(component, cause, now);
    }

    pub fn put_off(&mut self, component: &Component, cause: String, now: Instant) {
        self.misses = self.misses.saturating_add(1);
        (self.ask, self.hindrance, self.not_before) = (None, cause, now + backoff(component, self.misses));
    }

    /// Does nothing if it has no container.
    pub fn stop(&mut self) {
        (self.grant, self.launch, self.work, self.is_passing) = (None, None, None, false);
        self.sending_bytes = 0;
        if self.record.container.is_some() {
            self.record.state = InstanceState::Stopping;
        }
    }

    /// One that has ended for good starts again if its policy has been changed to say so.
    pub fn follow(&mut self, restart: Restart) {
        if let (InstanceState::Failed, Restart::Always | Restart::OnFailure) | (InstanceState::Done, Restart::Always) =
            (self.record.state, restart)
        {
            (self.record.state, self.record.failures) = (InstanceState::Waiting, 0);
        }
    }

    /// Gives it another recipe or other settings, and a clean record.
    pub fn revise(&mut self, revision: u64, now: Instant) {
        self.stop();
        let record = &mut self.record;
        (record.revision, record.is_proven, record.failures) = (revision, false, 0);
        (self.not_before, self.misses, self.once_stopped) = (now, 0, InstanceState::Waiting);
        self.hindrance.clear();
        self.avoided.clear();
        if record.container.is_none() {
            record.state = InstanceState::Waiting;
        }
    }

    pub fn checked(&mut self, component: &Component, health: Health, now: Instant) {
        (self.is_passing, self.sending_bytes) = (health == Health::Ready, 0);
        match health {
            Health::Ready => {
                (self.record.state, self.record.is_proven) = (InstanceState::Ready, true);
                self.ready_since.get_or_insert(now);
                self.hindrance.clear();
                self.avoided.clear();
            }
            Health::Doubtful => {}
            Health::Unready(cause) => {
                self.forgive(component, now);
                (self.record.state, self.hindrance) = (InstanceState::Unready, cause);
            }
            Health::Failed(cause) => {
                self.fail(component, &format!("it was not ready within `ready-within`: {cause}"), now);
                if component.restart == Restart::Never {
                    self.once_stopped = InstanceState::Failed;
                }
            }
        }
    }

    /// Failures before a long enough run count no more.
    fn forgive(&mut self, component: &Component, now: Instant) {
        if self.ready_since.take().is_some_and(|since| now - since >= component.max_backoff) {
            self.record.failures = 0;
        }
    }

    pub fn fail(&mut self, component: &Component, cause: &str, now: Instant) {
        tracing::warn!(instance = %self.record.name, cause, "an instance has failed");
        self.forgive(component, now);
        self.record.failures = self.record.failures.saturating_add(1);
        self.record.last_failure = keep_end(cause, REMARK_BYTES);
        self.not_before = now + backoff(component, self.record.failures);
        self.hindrance.clear();
        self.stop();
    }

    /// `component` is `None` if it is no longer in the definition.
    pub fn ended(&mut self, component: Option<&Component>, exit: &Exit, now: Instant) {
        let mut next = std::mem::replace(&mut self.once_stopped, InstanceState::Waiting);
        match (component, exit.code) {
            (None, _) => {}
            (Some(component), code) if !self.is_running() || code.is_the_clusters_doing() => {
                self.forgive(component, now)
            }
            (Some(component), ExitCode::SUCCESS) if component.restart != Restart::Always => {
                (next, self.record.is_proven, self.record.failures) = (InstanceState::Done, true, 0);
            }
            (Some(component), code) => {
                self.fail(component, &exit.to_string(), now);
                if code == ExitCode::NOT_STARTED {
                    self.avoided.extend(self.record.node.clone());
                } else if component.restart == Restart::Never {
                    next = InstanceState::Failed;
                }
            }
        }
        self.stop();
        (self.record.state, self.record.container, self.ready_since) = (next, None, None);
    }
}
