//! Masters' calls.

use std::time::Duration;

use hawser_api::{Convert, pb};
use hawser_model::{Cursor, Delivery, Event, Finished, NodeChange, Registration};
use tonic::{Request, Response};

use super::{Answer, Edge, decode, open};
use crate::service::{Exchange, Mail, Wait, sealing};

fn registration(mail: Mail<'_>) -> Registration {
    let Mail { cluster, application, cursor } = mail;
    Registration {
        attempt: application.attempt.id,
        cursor,
        backlog_end: application.attempt.outbox.end(),
        sequence: application.attempt.sequence,
        containers: mail.inherited().filter_map(|it| sealing::container(cluster, application, &it.grant)).collect(),
        checkpoint: application.checkpoint.clone(),
    }
}

fn delivery(mail: Mail<'_>) -> Delivery {
    let Mail { cluster, application, mut cursor } = mail;
    let events = mail.events().inspect(|_| cursor.0 += 1).filter_map(|it| event(mail, it)).collect();
    let gangs = application.attempt.asks.gangs().map(|gang| gang.id);
    Delivery {
        events,
        waiting_gangs: (cursor == application.attempt.outbox.end()).then(|| gangs.collect()),
        cursor,
        headroom: mail.headroom(),
        running_nodes: cluster.index().running_nodes,
        blacklist_bars_all: cluster.blacklist_bars_all(&application.attempt),
    }
}

fn event(mail: Mail<'_>, event: hawser_state::Event) -> Option<Event> {
    use hawser_state::Event::*;
    let name = |node| mail.cluster.node(node).map(|node| node.spec.name.clone());
    Some(match event {
        Granted(grant) => Event::Granted(sealing::container(mail.cluster, mail.application, &grant)?),
        Completed(it) => Event::Completed(Finished { id: it.id, key: it.key, node: name(it.node)?, exit: it.exit }),
        NodeChanged(node, state) => Event::NodeChanged(NodeChange { node: name(node)?, state }),
        Warned(id) => Event::Warned(id),
        // Only Hadoop's masters have these, but for `Amended`, which wakes a master whose gang has been given up.
        Resized { .. } | ResizeRefused(_) | Amended | TokenRenewed => return None,
    })
}

#[tonic::async_trait]
impl pb::masters_server::Masters for Edge {
    async fn register(&self, request: Request<pb::MasterEndpoint>) -> Answer<pb::Registration> {
        let (caller, endpoint) = open(request)?;
        Ok(Response::new(self.0.register(&caller, decode(endpoint)?, false, registration).await?.to_wire()))
    }

    async fn allocate(&self, request: Request<pb::AllocateRequest>) -> Answer<pb::Delivery> {
        let (caller, pb::AllocateRequest { cursor, change, wait_ms, progress_permille }) = open(request)?;
        let wait = Wait::ForEvent(Duration::from_millis(wait_ms.into()));
        let exchange =
            Exchange { cursor: Cursor(cursor), change: decode(change)?, resizes: Vec::new(), wait, progress_permille };
        let delivery = self.0.allocate(&caller, exchange, delivery).await?;
        Ok(Response::new(delivery.to_wire()))
    }

    async fn finish(&self, request: Request<pb::FinishRequest>) -> Answer<pb::FinishReply> {
        let (caller, request) = open(request)?;
        self.0.finish(&caller, decode(request.status)?, &request.diagnostics).await?;
        Ok(Response::new(pb::FinishReply {}))
    }
}
