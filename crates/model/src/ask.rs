//! What a master wants.

use std::sync::Arc;

use bytes::Bytes;

use crate::limits::{CHANGE_ITEMS, CHECKPOINT_BYTES, check_length};
use crate::{ContainerId, Gang, Invalid, NodeName, Partition, Rack, Resources, Terms, require};

/// The size of a container, and the nodes that may hold it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub size: Resources,
    /// `None` stands for the nodes that have no label.
    pub partition: Option<Partition>,
}

impl From<Resources> for Shape {
    fn from(size: Resources) -> Self {
        Self { size, partition: None }
    }
}

/// Names a group of like containers. Keys sort in the order in which they are served.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct AskKey {
    /// Lower is sooner.
    pub priority: i32,
    /// The master's own number for the group. It comes back with each grant and each completion.
    pub request_id: i64,
    pub shape: Shape,
    pub terms: Option<Arc<Terms>>,
}

impl AskKey {
    pub fn new(request_id: i64, shape: impl Into<Shape>) -> Self {
        Self { priority: 0, request_id, shape: shape.into(), terms: None }
    }

    #[must_use]
    pub fn on(self, terms: Terms) -> Self {
        Self { terms: (terms != Terms::default()).then(|| terms.into()), ..self }
    }

    pub fn gang(&self) -> Option<&Gang> {
        self.terms.as_ref()?.gang.as_ref()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Any,
    Rack(Rack),
    Node(NodeName),
}

crate::words! {
    /// Which row of its group a grant was made for.
    Locality { Node = "node", Rack = "rack", Any = "any" }
}

/// One row of a group, as in YARN. It replaces the row with the same key and place.
///
/// Only the row for [`Place::Any`] is a total, and when that reaches 0 the whole group is dropped. A row for a node or
/// a rack says how many of that total would like to be there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ask {
    pub key: AskKey,
    pub place: Place,
    pub count: u32,
    /// When false on a rack's row or on the total, nothing is placed for that row's own sake.
    pub relax_locality: bool,
}

/// Everything that a master changes in one step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    /// Rises with each change. One that is not above the last is a duplicate, and does nothing.
    pub sequence: u64,
    pub asks: Vec<Ask>,
    pub releases: Vec<ContainerId>,
    pub blacklist_additions: Vec<NodeName>,
    pub blacklist_removals: Vec<NodeName>,
    pub checkpoint: Option<Bytes>,
}

impl Change {
    pub fn validate(&self) -> Result<(), Invalid> {
        require!(self.sequence > 0, "a change's sequence number starts at 1");
        let items =
            self.asks.len() + self.releases.len() + self.blacklist_additions.len() + self.blacklist_removals.len();
        require!(
            items <= CHANGE_ITEMS,
            "a change has {items} asks, releases and nodes, over the limit of {CHANGE_ITEMS}"
        );
        check_length("the checkpoint", self.checkpoint.as_ref().map_or(0, Bytes::len), CHECKPOINT_BYTES)?;
        for Ask { key, place, relax_locality, .. } in &self.asks {
            key.shape.size.validate()?;
            key.terms.iter().try_for_each(|terms| terms.validate())?;
            let is_anywhere = *place == Place::Any && *relax_locality;
            require!(is_anywhere || key.gang().is_none(), "a gang names no nodes or racks; give it constraints");
        }
        Ok(())
    }
}
