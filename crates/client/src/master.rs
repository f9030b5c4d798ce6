//! An application's own side: it asks for containers, and hears of their grants and their ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use hawser_api::pb::masters_client::MastersClient;
use hawser_api::{Convert, pb};
use hawser_config::ClientConfig;
use hawser_host::Host;
use hawser_model::limits::{DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{
    Ask, AskKey, Change, ContainerId, Cursor, Delivery, FinalStatus, MasterEndpoint, NodeName, Place, Registration,
};

use crate::{Authorized, Connection, Launcher, Result};

/// Changes are gathered here, and sent by the next [`Master::exchange`].
///
/// Every call outlasts any failover or loss of quorum. One that fails with [`Code::Aborted`](crate::Code::Aborted)
/// means that the attempt is over, and the master should exit.
pub struct Master {
    connection: Connection,
    launcher: Launcher,
    cursor: Cursor,
    sequence: u64,
    unsent: Unsent,
    progress_permille: u32,
}

/// What the cluster has not confirmed. More can be added after a call was cut short: the larger change gets a new
/// sequence number, and every part of it is safe to apply twice.
#[derive(Default, PartialEq)]
struct Unsent {
    asks: BTreeMap<(AskKey, Place), (u32, bool)>,
    releases: BTreeSet<ContainerId>,
    blacklist: BTreeMap<NodeName, bool>,
    checkpoint: Option<Bytes>,
}

fn stub(channel: Authorized) -> MastersClient<Authorized> {
    MastersClient::new(channel).max_decoding_message_size(usize::MAX)
}

impl Master {
    /// Registers a master that the cluster started, by the file that `HAWSER_CONFIG` names.
    pub async fn from_environment() -> Result<(Self, Registration)> {
        Self::register(&Connection::open(Host::system(), &ClientConfig::find()?), MasterEndpoint::default()).await
    }

    /// `connection` must have a master's token.
    pub async fn register(connection: &Connection, endpoint: MasterEndpoint) -> Result<(Self, Registration)> {
        let connection = connection.with_patience(None);
        let endpoint: pb::MasterEndpoint = endpoint.to_wire();
        let register = |channel| {
            let endpoint = endpoint.clone();
            async move { stub(channel).register(endpoint).await }
        };
        let registration = Registration::from_wire(connection.call(Duration::ZERO, register).await?)?;
        let master = Self {
            launcher: Launcher::new(connection.host().clone()),
            connection,
            cursor: registration.cursor,
            sequence: registration.sequence,
            unsent: Unsent::default(),
            progress_permille: 0,
        };
        Ok((master, registration))
    }

    /// Starts containers on their nodes.
    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    pub fn host(&self) -> &Host {
        self.connection.host()
    }

    fn change(&mut self) -> &mut Unsent {
        self.sequence += 1;
        &mut self.unsent
    }

    /// Wants `count` containers of this key, on any node, besides those whose grants have been read. It replaces what
    /// was asked before, and 0 cancels that.
    pub fn ask(&mut self, key: AskKey, count: u32) {
        self.ask_row(Ask { key, place: Place::Any, count, relax_locality: true });
    }

    /// Sets one row, to ask for nodes or racks. The key also needs its row for [`Place::Any`], which is the total.
    pub fn ask_row(&mut self, ask: Ask) {
        self.change().asks.insert((ask.key, ask.place), (ask.count, ask.relax_locality));
    }

    /// Stops a container, or gives it back unused. Its completion follows, with exit code -100.
    pub fn release(&mut self, container: ContainerId) {
        self.change().releases.insert(container);
    }

    pub fn set_blacklisted(&mut self, node: NodeName, is_blacklisted: bool) {
        self.change().blacklist.insert(node, is_blacklisted);
    }

    /// Keeps up to 64 KiB for the next attempt. It is committed together with the fact that the events so far have
    /// been read, so set it before the next exchange whenever an event has changed it.
    pub fn set_checkpoint(&mut self, checkpoint: impl Into<Bytes>) {
        self.change().checkpoint = Some(checkpoint.into());
    }

    pub fn set_progress(&mut self, done: u64, total: u64) {
        self.progress_permille = (u128::from(done.min(total)) * 1000 / u128::from(total.max(1))) as u32;
    }

    /// Commits the changes, and gives the next events, each exactly once. If there is none it waits for one, for up to
    /// `wait`. It is also the master's heartbeat.
    ///
    /// It can be dropped at any point, as in a `select!`, and nothing is lost. If the changes are refused, all of them
    /// are dropped.
    pub async fn exchange(&mut self, wait: Duration) -> Result<Delivery> {
        let request = pb::AllocateRequest {
            cursor: self.cursor.0,
            change: (self.unsent != Unsent::default()).then(|| self.unsent.to_change(self.sequence).to_wire()),
            wait_ms: wait.as_millis().try_into().unwrap_or(u32::MAX),
            progress_permille: self.progress_permille,
        };
        let allocate = |channel| {
            let request = request.clone();
            async move { stub(channel).allocate(request).await }
        };
        let reply = self.connection.call(Duration::ZERO, allocate).await;
        self.unsent = Unsent::default();
        let delivery = Delivery::from_wire(reply?)?;
        self.cursor = delivery.cursor;
        Ok(delivery)
    }

    /// Ends the application. Its other containers are stopped, and the master should then exit.
    pub async fn finish(self, status: FinalStatus, diagnostics: &str) -> Result<()> {
        let request =
            pb::FinishRequest { status: status.to_wire(), diagnostics: keep_end(diagnostics, DIAGNOSTICS_BYTES) };
        let finish = |channel| {
            let request = request.clone();
            async move { stub(channel).finish(request).await }
        };
        self.connection.call(Duration::ZERO, finish).await.map(drop)
    }
}

impl Unsent {
    fn to_change(&self, sequence: u64) -> Change {
        let asks = self.asks.iter().map(|((key, place), &(count, relax_locality))| Ask {
            key: key.clone(),
            place: place.clone(),
            count,
            relax_locality,
        });
        let nodes =
            |wanted| self.blacklist.iter().filter(|(_, is)| **is == wanted).map(|(node, _)| node.clone()).collect();
        Change {
            sequence,
            asks: asks.collect(),
            releases: self.releases.iter().copied().collect(),
            blacklist_additions: nodes(true),
            blacklist_removals: nodes(false),
            checkpoint: self.checkpoint.clone(),
        }
    }
}
