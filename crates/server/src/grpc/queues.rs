//! Calls about the queues.

use hawser_api::{Convert, pb};
use hawser_state::command::SetQueues;
use tonic::{Request, Response};

use super::{Answer, Edge, decode, open};
use crate::service::Queueing;

#[tonic::async_trait]
impl pb::queues_server::Queues for Edge {
    async fn get(&self, request: Request<pb::GetQueuesRequest>) -> Answer<pb::Queueing> {
        let (caller, request) = open(request)?;
        let Queueing { queues, former, version, reports } =
            self.0.queueing(&caller, &decode(request.partition)?).await?;
        let (queues, former, reports) = (queues.to_wire(), former.to_wire(), reports.to_wire());
        Ok(Response::new(pb::Queueing { queues, former, version, reports }))
    }

    async fn set(&self, request: Request<pb::SetQueuesRequest>) -> Answer<pb::QueueChange> {
        let (caller, pb::SetQueuesRequest { queues, replaces, dry_run }) = open(request)?;
        let preempted = self.0.set_queues(&caller, SetQueues { queues: decode(queues)?, replaces }, dry_run).await?;
        Ok(Response::new(pb::QueueChange { cluster: self.cluster_id(), preempted: preempted.to_wire() }))
    }
}
