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
}

impl NodeSpec {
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
