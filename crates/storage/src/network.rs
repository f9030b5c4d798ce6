//! The HTTP client, and the addresses that it must not call.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hawser_config::Network;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;

use crate::Access;

const CONNECT_WAIT: Duration = Duration::from_secs(20);
/// For the next bytes. A whole file may take any time.
const READ_WAIT: Duration = Duration::from_secs(60);

/// Must come before the process's first HTTP client is made.
#[allow(deprecated, reason = "it lacks post-quantum key exchange, but the other provider needs more than a C compiler")]
pub fn use_ring() {
    // It fails only if this has been done.
    drop(rustls::crypto::ring::default_provider().install_default());
}

#[derive(Clone)]
pub(crate) struct Guard(Arc<[Network]>);

impl Guard {
    pub fn new(access: &Access) -> Self {
        Self(access.denied.as_slice().into())
    }

    fn check(&self, address: IpAddr) -> io::Result<()> {
        match self.0.iter().any(|network| network.contains(address)) {
            true => Err(io::Error::other(format!("{address} is among the node's `denied-networks`"))),
            false => Ok(()),
        }
    }

    /// An address in a URL is not resolved, so it is checked here.
    fn check_url(&self, url: &url::Url) -> io::Result<()> {
        match url.host() {
            Some(url::Host::Ipv4(address)) => self.check(address.into()),
            Some(url::Host::Ipv6(address)) => self.check(address.into()),
            Some(url::Host::Domain(_)) | None => Ok(()),
        }
    }

    pub async fn resolve(&self, host: &str) -> io::Result<Vec<SocketAddr>> {
        let found = tokio::net::lookup_host((host.trim_matches(['[', ']']), 0)).await;
        let found = found.map_err(|error| io::Error::other(format!("cannot find the host {host}: {error}")))?;
        found.map(|address| self.check(address.ip()).map(|()| address)).collect()
    }

    /// For requests to `first`, and to wherever they are sent on.
    pub fn client(&self, first: &url::Url) -> io::Result<reqwest::Client> {
        self.check_url(first)?;
        use_ring();
        let guard = self.clone();
        let redirects = Policy::custom(move |next| match guard.check_url(next.url()) {
            Err(denied) => next.error(denied),
            Ok(()) if next.url().scheme() == "http" && next.previous().iter().any(|it| it.scheme() == "https") => {
                next.error("it leads from https: to http:")
            }
            Ok(()) => Policy::default().redirect(next),
        });
        let builder = reqwest::Client::builder().no_proxy().dns_resolver(self.clone()).redirect(redirects);
        let builder = builder.user_agent("hawser").connect_timeout(CONNECT_WAIT).read_timeout(READ_WAIT);
        builder.build().map_err(failure)
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move { Ok(Box::new(guard.resolve(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

/// Without the URL, whose query may be a secret.
pub(crate) fn failure(error: reqwest::Error) -> io::Error {
    io::Error::other(hawser_host::root_cause(&error.without_url()))
}
