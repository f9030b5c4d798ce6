//! The keys with which servers sign for one node, and with which that node checks.

use hawser_api::token::NodeKey;
use hawser_hadoop_wire::tokens::Key;

pub(crate) struct Keys {
    /// Signs the tokens with which masters call the node.
    pub node: Key,
    pub container: Key,
}

impl Keys {
    pub fn of(key: &NodeKey) -> Self {
        Self { node: Key(key.subkey("node")), container: Key(key.subkey("container")) }
    }
}
