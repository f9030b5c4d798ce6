//! Reading and changing the queues.

use std::time::Duration;

use hawser_api::pb::queues_client::QueuesClient;
use hawser_api::{Convert, pb};
use hawser_model::{ClusterId, ContainerId, Partition, QueueReport, QueueTree};

use crate::{Authorized, Client, Result};

#[derive(Clone, Debug)]
pub struct Queueing {
    pub queues: QueueTree,
    /// As they were before the last change.
    pub former: Option<QueueTree>,
    pub version: u64,
    /// By `QueueId`.
    pub reports: Vec<QueueReport>,
}

#[derive(Clone, Debug)]
pub struct QueueChange {
    pub cluster: ClusterId,
    /// For a dry run: what would be preempted if nothing else changed.
    pub preempted: Vec<ContainerId>,
}

fn stub(channel: Authorized) -> QueuesClient<Authorized> {
    QueuesClient::new(channel).max_decoding_message_size(usize::MAX)
}

impl Client {
    /// The reports' amounts are of one partition. `None` stands for the nodes that have no label.
    pub async fn queues(&self, partition: Option<Partition>) -> Result<Queueing> {
        let request = &pb::GetQueuesRequest { partition: partition.to_wire() };
        let reply =
            self.connection.call(Duration::ZERO, |it| async move { stub(it).get(request.clone()).await }).await?;
        Ok(Queueing {
            queues: Convert::from_wire(reply.queues)?,
            former: Convert::from_wire(reply.former)?,
            version: reply.version,
            reports: Convert::from_wire(reply.reports)?,
        })
    }

    /// It is refused unless `replaces` is still their version. A dry run checks everything, and changes nothing.
    pub async fn set_queues(&self, queues: &QueueTree, replaces: u64, dry_run: bool) -> Result<QueueChange> {
        let request = &pb::SetQueuesRequest { queues: queues.to_wire(), replaces, dry_run };
        let reply =
            self.connection.call(Duration::ZERO, |it| async move { stub(it).set(request.clone()).await }).await?;
        Ok(QueueChange { cluster: Convert::from_wire(reply.cluster)?, preempted: Convert::from_wire(reply.preempted)? })
    }
}
