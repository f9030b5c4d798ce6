//! The calls of ApplicationClientProtocol that change something.

use chrono::DateTime;
use hawser_hadoop_wire::{Class, pb};
use hawser_model::{ApplicationId, QueueId, UnixMs};
use hawser_server::service::{Error, Query};
use hawser_state::Refusal;
use hawser_state::command::Adjustment;

use super::Edge;
use super::cluster::largest;
use super::failure::Result;
use super::reports::TIME_FORMAT;
use super::submission::submission;

impl Edge<'_> {
    pub async fn reserve(self) -> Result<pb::NewApplication> {
        let id = self.service.reserve(self.caller).await?.into();
        Ok(pb::NewApplication { id, largest: largest(&self.service.cluster(), QueueId::ROOT) })
    }

    pub async fn submit(self, request: pb::SubmitRequest) -> Result<pb::Nothing> {
        self.service.submit(self.caller, submission(request.submission)?).await?;
        Ok(pb::Nothing {})
    }

    pub async fn kill(self, request: pb::KillRequest) -> Result<pb::Confirmation> {
        self.service.kill(self.caller, request.id.into(), &request.reason).await?;
        Ok(pb::Confirmation { is_done: true })
    }

    pub async fn fail_attempt(self, request: pb::OfAttempt) -> Result<pb::Nothing> {
        self.service.fail_attempt(self.caller, request.id.into()).await?;
        Ok(pb::Nothing {})
    }

    pub async fn move_to_queue(self, request: pb::MoveRequest) -> Result<pb::Nothing> {
        self.service.move_to_queue(self.caller, request.id.into(), &request.queue.trim().parse()?).await?;
        Ok(pb::Nothing {})
    }

    pub async fn set_priority(self, request: pb::PriorityRequest) -> Result<pb::PriorityReply> {
        let id = request.id.into();
        self.adjust_unless_ended(id, Adjustment::Priority(request.priority.value)).await?;
        Ok(pb::PriorityReply {
            priority: self.service.get(self.caller, id, Query::default()).await?.report.priority.into(),
        })
    }

    pub async fn set_deadline(self, request: pb::DeadlineRequest) -> Result<pb::DeadlineReply> {
        let text = &request.deadlines.first().ok_or_else(|| Class::Yarn.with("no timeout is given"))?.at;
        let at = DateTime::parse_from_str(text, TIME_FORMAT).map(|time| time.timestamp_millis());
        let at =
            at.map_err(|_| Class::Yarn.with(format_args!("{text:?} is not a time like 2030-01-31T23:59:59.000+0000")))?;
        if at < self.service.host.unix_ms() as i64 {
            return Err(Class::Yarn.with(format_args!("{text} has already passed")).into());
        }
        self.adjust_unless_ended(request.id.into(), Adjustment::Deadline(UnixMs(at as u64))).await?;
        Ok(pb::DeadlineReply { deadlines: request.deadlines })
    }

    async fn adjust_unless_ended(self, id: ApplicationId, adjustment: Adjustment) -> Result<()> {
        match self.service.adjust(self.caller, id, adjustment).await {
            Err(Error::Refused(Refusal::ApplicationEnded(_))) => Ok(()),
            result => Ok(result?),
        }
    }

    pub async fn signal(self, request: pb::SignalRequest) -> Result<pb::Nothing> {
        match self.service.signal(self.caller, request.container.into(), request.signal()?).await {
            Err(error @ Error::Refused(Refusal::UnknownApplication(_))) => Err(Class::Yarn.with(error).into()),
            result => Ok(result.map(|()| pb::Nothing {})?),
        }
    }
}
