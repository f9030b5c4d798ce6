//! Warning a master, and then taking its container.

use hawser_model::{ContainerId, UnixMs};

use super::Step;
use crate::command::{Preempt, Warn};
use crate::{Event, Phase, Refusal, StopReason};

impl Step<'_> {
    pub(super) fn warn(&mut self, Warn { doomed, reprieved }: Warn) -> Result<(), Refusal> {
        doomed.into_iter().for_each(|id| self.set_warning(id, Some(self.now)));
        reprieved.into_iter().for_each(|id| self.set_warning(id, None));
        Ok(())
    }

    pub(super) fn preempt(&mut self, Preempt { containers }: Preempt) -> Result<(), Refusal> {
        for id in containers {
            let is_out_of_time =
                self.cluster.container(id).and_then(|it| it.grant.ends_by()).is_some_and(|at| at <= self.now);
            if is_out_of_time || self.cluster.index.warned.contains(&id) {
                self.stop(id, StopReason::Preempted);
            }
        }
        Ok(())
    }

    fn set_warning(&mut self, id: ContainerId, at: Option<UnixMs>) {
        let container = self.cluster.container(id).filter(|it| !matches!(it.phase, Phase::Stopping { .. }));
        if container.is_none_or(|it| it.warned_at.is_some() == at.is_some()) {
            return;
        }
        match at {
            Some(_) => self.cluster.index.warned.insert(id),
            None => self.cluster.index.warned.remove(&id),
        };
        let application = self.edit(id.application());
        if let Some(container) = application.containers.get_mut(&id) {
            container.warned_at = at;
        }
        // A master that is so far behind would not read it in time.
        if at.is_some() && application.ending.is_none() && application.attempt.outbox.room_for_grants() > 0 {
            application.attempt.outbox.events.push_back(Event::Warned(id));
        }
    }
}
