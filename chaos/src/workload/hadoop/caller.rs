//! Calls as Hadoop's client does: it stays with the address that answers, and tries the next when that fails.

use std::time::Duration;

use hawser_hadoop_wire::rpc::{Connection, Error};
use hawser_hadoop_wire::{Class, Exception, pb};
use hawser_host::{Host, Socket};
use prost::Message;
use tokio::time::{sleep, timeout};

/// Past the time for which a server holds a call.
const PATIENCE: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Caller {
    host: Host,
    addresses: Vec<String>,
    protocol: &'static str,
    /// For the next connection.
    pub token: pb::Token,
    connection: Option<Connection<Box<dyn Socket>>>,
}

impl Caller {
    pub fn new(host: &Host, addresses: Vec<String>, protocol: &'static str, token: pb::Token) -> Self {
        Self { host: host.clone(), addresses, protocol, token, connection: None }
    }

    /// One that begins at the next address.
    pub fn rival(&self) -> Self {
        let mut rival = Self::new(&self.host, self.addresses.clone(), self.protocol, self.token.clone());
        rival.addresses.rotate_left(1);
        rival
    }

    /// Tries for ever.
    pub async fn call<R: Message + Default>(&mut self, method: &str, request: &impl Message) -> Result<R, Exception> {
        loop {
            match timeout(PATIENCE, self.try_once(method, request)).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(Error::Thrown(it))) if !it.is(Class::Standby) && !it.is(Class::NodeNotReady) => return Err(it),
                Ok(Err(_)) | Err(_) => self.addresses.rotate_left(1),
            }
            sleep(PAUSE).await;
        }
    }

    async fn try_once<R: Message + Default>(&mut self, method: &str, request: &impl Message) -> Result<R, Error> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let socket = self.host.connect(&self.addresses[0]).await?;
                Connection::open(socket, self.protocol, Some(&self.token), self.host.random()).await?
            }
        };
        let reply = connection.call(method, request).await?;
        self.connection = Some(connection);
        Ok(reply)
    }
}
