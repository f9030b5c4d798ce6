//! gRPC over a host's own sockets and tasks.

use std::error::Error;
use std::future::Future;
use std::io;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::{Channel, Endpoint};

use crate::{Host, Listener};

/// Long enough for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
/// Calls that one connection may have open. A client shares a connection among all its applications.
const MAX_STREAMS: u32 = 65_536;
/// Frees what a vanished client holds. Clients find dead servers sooner, by their own pings.
const SERVER_KEEP_ALIVE: KeepAlive = KeepAlive(Duration::from_secs(30));
/// Accepting fails when descriptors run out, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How long a connection may be silent before it is pinged, and then before it is given up.
#[derive(Clone, Copy)]
pub struct KeepAlive(pub Duration);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Host {
    fn execute(&self, task: F) {
        self.detach(task);
    }
}

impl Host {
    /// A channel that connects when it is first used, and again after each break.
    pub fn channel(&self, address: &str, keep_alive: KeepAlive) -> Channel {
        let (host, address) = (self.clone(), address.to_owned());
        let dial = tower::service_fn(move |_| {
            let (host, address) = (host.clone(), address.clone());
            async move {
                let socket = tokio::time::timeout(CONNECT_TIMEOUT, host.connect(&address)).await??;
                io::Result::Ok(TokioIo::new(socket))
            }
        });
        Endpoint::from_static("http://hawser")
            .executor(self.clone())
            .http2_keep_alive_interval(keep_alive.0)
            .keep_alive_timeout(keep_alive.0)
            .connect_with_connector_lazy(dial)
    }

    /// Serves `routes` until the future is dropped, which closes every connection.
    pub async fn serve(self, mut listener: Box<dyn Listener>, routes: Routes) {
        let stopped = CancellationToken::new();
        let _stop_connections = stopped.clone().drop_guard();
        let service = TowerToHyperService::new(routes.prepare());
        let mut http = http2::Builder::new(self.clone());
        http.timer(TokioTimer::new())
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            // A server that thaws finds all the calls that its clients gave up on meanwhile.
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .keep_alive_interval(SERVER_KEEP_ALIVE.0)
            .keep_alive_timeout(SERVER_KEEP_ALIVE.0);
        loop {
            match listener.accept().await {
                Ok(socket) => {
                    let connection = http.serve_connection(TokioIo::new(socket), service.clone());
                    let connection = stopped.clone().run_until_cancelled_owned(connection);
                    self.detach(async move {
                        if let Some(Err(error)) = connection.await {
                            tracing::debug!(cause = root_cause(&error), "a connection broke");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

/// The innermost error, which is the one that says what happened: the outer ones say "transport error".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    innermost.downcast_ref::<tonic::Status>().map_or_else(|| innermost.to_string(), |status| status.message().into())
}
