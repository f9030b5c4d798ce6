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
            store: seat.id.0,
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
                // So that its clients watch another, and hear of the next leader.
                let is_outside = view.is_leaving || view.seats.iter().all(|seat| seat.id != edge.0.id());
                let leader = view.leader.filter(|leader| !is_outside || *leader == edge.0.id());
                yield Ok(edge.describe(&View { leader, ..view }));
            }
        })))
    }

    async fn inspect(&self, _: Request<pb::InspectRequest>) -> Answer<pb::ServerReport> {
        let (service, store) = (&self.0, self.0.store.clone());
        let space = service.host.blocking(move || Ok(store.space())).await?;
        let (view, progress) = (service.view().borrow().clone(), service.replica.progress());
        let administration = service.cluster().facts().administration.clone();
        Ok(Response::new(pb::ServerReport {
            cluster: self.cluster_id(),
            name: service.name(),
            store: service.id().0,
            view: Some(self.describe(&view)),
            applied_index: progress.applied_index,
            snapshot_index: progress.snapshot_index,
            last_contact_ms: progress.last_contact.to_wire(),
            version: hawser_model::VERSION.into(),
            level: hawser_state::LEVEL,
            level_in_use: administration.level,
            disk: space.map(|it| pb::Disk { used_bytes: it.used_bytes, free_bytes: it.free_bytes }),
            time_ms: service.host.unix_ms(),
            change: administration.member_change.to_wire(),
            backs_up: service.settings.backup.is_some(),
            backup_failure: service.backup_failure.lock().clone(),
            hadoop_addresses: service.hadoop_addresses(),
        }))
    }
}
