//! A node as it describes itself.

use crate::names::check_name;
use crate::{Invalid, NodeName, Partition, Rack, Resources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSpec {
    pub name: NodeName,
    /// Where masters start containers, and clients read logs.
    pub address: String,
    pub rack: Rack,
    pub partition: Option<Partition>,
    pub capacity: Resources,
    /// Set for one of Hadoop's own NodeManagers.
    pub stock: Option<NodeManager>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeManager {
    pub web_port: u32,
}

impl NodeSpec {
    /// The parts of its address. Hadoop's clients know a node by these.
    pub fn host_and_port(&self) -> (&str, u16) {
        let (host, port) = self.address.rsplit_once(':').unwrap_or((&self.address, ""));
        (host, port.parse().unwrap_or(0))
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("the node's address", &self.address)?;
        self.capacity.validate()
    }
}

crate::words! {
    NodeState {
        Running = "RUNNING",
        /// Silent for too long. Its containers have been given up.
        Lost = "LOST",
    }
}
