//! One replica: its services, the leader's loop, liveness, access control and history.
//! Never touches scheduling policy, which is the scheduler's, or Hadoop's types.
//!
//! A request flows from an edge (`grpc` here, or another crate) through the one `service` layer into a command, the log, `apply` (`machine`),
//! and its effects (`leader`).

mod archive;
pub mod folder;
mod founding;
mod grpc;
mod leader;
mod machine;
pub mod service;

use std::io;
use std::sync::Arc;

use hawser_config::ServerSettings;
use hawser_host::{Host, Task};
use hawser_raft::{History, Identity, Replica, Store};
use hawser_state::Cluster;

pub use founding::Founding;
use machine::Machine;
use service::Service;

pub struct Server {
    service: Arc<Service>,
    _leading: Task,
}

impl Server {
    /// Starts a member of a cluster from the store that [`Founding`] made for it. Others can reach it once its
    /// [`Server::routes`] are served.
    pub async fn start(
        host: Host,
        identity: Identity,
        store: Arc<dyn Store>,
        settings: ServerSettings,
    ) -> io::Result<Self> {
        let first_hosts =
            settings.host_files.read().map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))?;
        let machine = Arc::new(Machine::new(History::new(store.clone())));
        let replica =
            Replica::start(host.clone(), identity, store, machine.clone(), settings.snapshot_after_bytes).await?;
        let service = Arc::new(Service {
            host: host.clone(),
            replica,
            machine,
            settings,
            first_hosts: first_hosts.map(Arc::new),
        });
        Ok(Self { _leading: host.spawn(leader::lead_when_elected(service.clone())), service })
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
