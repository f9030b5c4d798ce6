//! One replica: its services, the leader's loop, liveness, access control and history.
//! Never touches scheduling policy, which is the scheduler's, or Hadoop's types.
//!
//! A request flows from an edge (`grpc` here, or another crate) through the one `service` layer into a command, the log, `apply` (`machine`),
//! and its effects (`leader`).

mod archive;
pub mod backup;
pub mod folder;
mod founding;
mod grpc;
mod join_key;
mod leader;
mod machine;
mod peers;
pub mod service;
mod uploads;

use std::io;
use std::sync::Arc;

use hawser_config::ServerSettings;
use hawser_host::{Host, Task};
use hawser_raft::{History, Identity, Replica, Store};
use hawser_state::Cluster;

pub use founding::Founding;
pub use hawser_raft::Member;
pub use hawser_state::Facts;
pub use join_key::JoinKey;
use machine::Machine;
use service::Service;

pub struct Server {
    service: Arc<Service>,
    _tasks: [Task; 3],
}

impl Server {
    /// Starts a member of a cluster from the store that [`Founding`] made for it, or on a blank one, a server that
    /// waits to be made a member. Others can reach it once its
    /// [`Server::routes`] are served.
    pub async fn start(
        host: Host,
        identity: Identity,
        store: Arc<dyn Store>,
        settings: ServerSettings,
    ) -> io::Result<Self> {
        let first_hosts = settings.host_files.read().map_err(|it| io::Error::new(io::ErrorKind::InvalidInput, it))?;
        let (machine, join_key) = (Arc::new(Machine::new(&host, History::new(store.clone()))), JoinKey::of(&identity));
        let replica =
            Replica::start(host.clone(), identity, store.clone(), machine.clone(), settings.snapshot_after_bytes)
                .await?;
        if !machine.has_state() {
            tracing::warn!("this server has no data, and waits for `hawser member add` or `hawser member replace`");
        }
        let (first_hosts, backup_failure) = (first_hosts.map(Arc::new), Default::default());
        let uploads = Arc::new(uploads::Shelf::open(host.clone(), store.clone(), settings.upload_space).await?);
        let service = Arc::new(Service {
            host: host.clone(),
            replica,
            machine,
            store,
            uploads,
            join_key,
            settings,
            first_hosts,
            backup_failure,
        });
        let _tasks = [
            host.spawn(leader::lead_when_elected(service.clone())),
            host.spawn(backup::schedule::keep(service.clone())),
            host.spawn(uploads::keep_needed(service.clone())),
        ];
        Ok(Self { service, _tasks })
    }

    /// Waits until another server says that this one is a member no more, and gives the cause. It should then stop.
    pub async fn dismissal(&self) -> String {
        peers::until_dismissed(self.service.clone()).await
    }

    /// Hands over the lead, if this server has it and another can take it.
    pub async fn step_down(&self) {
        self.service.step_down().await;
    }

    /// What other servers, nodes and native clients call.
    pub fn routes(&self) -> tonic::service::Routes {
        grpc::routes(&self.service)
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    /// The state as this replica has it, with the index of the last command applied to it.
    pub fn inspect<T>(&self, look: impl FnOnce(u64, &Cluster) -> T) -> T {
        self.service.machine.inspect(look)
    }

    /// Waits until the server can go on no longer, as when its disk fails, and gives the cause.
    pub async fn failure(&self) -> io::Error {
        self.service.replica.failure().await
    }

    pub async fn shutdown(self) {
        self.service.replica.shutdown().await;
    }
}
