//! What a snapshot holds. Everything else is derived from it.

use std::fmt;
use std::sync::Arc;

use hawser_model::service::ServiceName;
use hawser_model::{ApplicationId, ClusterId, Endings, GrantSerial, NodeId, QueuePath, QueueTree, UnixMs, User};
use imbl::{OrdMap, OrdSet, Vector};

use crate::{Administration, Application, Node, ServiceLedger, ServiceRecord};

/// Its collections share structure, so a clone takes constant time, and is how a snapshot begins.
#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub identity: Identity,
    /// Of the last command that was not refused.
    pub time: Option<UnixMs>,
    pub queues: Arc<QueueTree>,
    /// As they were before the last change that a person made.
    pub former_queues: Option<Arc<QueueTree>>,
    /// Counts those changes.
    pub queues_version: u64,
    pub next_application: u32,
    pub next_serial: GrantSerial,
    /// Ids given out and not yet submitted, with who may submit them.
    pub reserved: OrdMap<ApplicationId, User>,
    pub applications: OrdMap<ApplicationId, Arc<Application>>,
    /// The applications in the history, in the order in which they went there.
    pub archive: Vector<Archived>,
    /// By `NodeId`.
    pub nodes: Vector<Arc<Node>>,
    pub leftovers: OrdSet<Leftover>,
    pub endings: OrdMap<QueuePath, Endings>,
    pub administration: Administration,
    pub services: OrdMap<ServiceName, Arc<ServiceRecord>>,
    pub service_ledger: ServiceLedger,
}

impl Facts {
    pub fn new(identity: Identity, queues: QueueTree) -> Self {
        Self {
            identity,
            time: None,
            queues: Arc::new(queues),
            former_queues: None,
            queues_version: 0,
            next_application: 1,
            next_serial: GrantSerial(1),
            reserved: OrdMap::new(),
            applications: OrdMap::new(),
            archive: Vector::new(),
            nodes: Vector::new(),
            leftovers: OrdSet::new(),
            endings: OrdMap::new(),
            administration: Administration::default(),
            services: OrdMap::new(),
            service_ledger: ServiceLedger::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub cluster: ClusterId,
    /// The first part of every application id.
    pub timestamp: u64,
    /// Raised by each restore. Part of every container id, and of the fence that nodes put on orders.
    pub epoch: u32,
    pub key: SigningKey,
}

/// Signs every token.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SigningKey {
    /// For people, nodes and servers.
    pub lasting: [u8; 32],
    /// For masters and containers. A restore replaces it.
    pub passing: [u8; 32],
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SigningKey(..)")
    }
}

/// What must stay in memory of a finished application, to recognize a repeated submission.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archived {
    pub id: ApplicationId,
    pub user: User,
    pub key: Option<String>,
}

/// Hadoop's applications leave files on a node, such as the output of maps, that must stay until they end. This one has
/// ended, and the node has yet to say that they are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leftover {
    pub node: NodeId,
    pub application: ApplicationId,
}
