//! Tells clients who leads, and how this server stands.

use futures_util::stream::BoxStream;
use hawser_api::{Convert, pb};
use hawser_raft::{Seat, View};
use tonic::{Request, Response, Status};

use super::{Answer, Edge};

impl Edge {
    fn describe(&self, view: &View) -> pb::View {
        let member = |seat: &Seat| pb::Member {
            name: seat.member.name.clone(),
            address: seat.member.address.clone(),
            votes: seat.votes,
        };
        pb::View {
            epoch: self.0.machine.cluster().facts().identity.epoch,
            term: view.term.0,
            leader: view.leader_seat().map(member),
            members: view.seats.iter().map(member).collect(),
        }
    }
}

#[tonic::async_trait]
impl pb::directory_server::Directory for Edge {
    type WatchStream = BoxStream<'static, Result<pb::View, Status>>;

    async fn watch(&self, _: Request<pb::WatchRequest>) -> Answer<Self::WatchStream> {
        let (edge, mut views) = (self.clone(), self.0.replica.view());
        Ok(Response::new(Box::pin(async_stream::stream! {
            views.mark_changed();
            while views.changed().await.is_ok() {
                let view = views.borrow_and_update().clone();
                yield Ok(edge.describe(&view));
            }
        })))
    }

    async fn inspect(&self, _: Request<pb::InspectRequest>) -> Answer<pb::ServerReport> {
        let replica = &self.0.replica;
        let (view, progress) = (replica.view().borrow().clone(), replica.progress());
        let seat = view.seats.iter().find(|seat| seat.id == replica.id());
        let cluster = self.0.machine.cluster().facts().identity.cluster;
        Ok(Response::new(pb::ServerReport {
            cluster: cluster.to_wire(),
            name: seat.map(|seat| seat.member.name.clone()).unwrap_or_default(),
            view: Some(self.describe(&view)),
            applied_index: progress.applied_index,
            snapshot_index: progress.snapshot_index,
            version: env!("CARGO_PKG_VERSION").into(),
            hadoop_addresses: self.0.hadoop_addresses(),
        }))
    }
}
