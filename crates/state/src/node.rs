//! A node: what it says of itself, what operators have decided, and the state that follows from both.

use hawser_model::{Drain, Incarnation, NodeSpec, NodeState, Overrides};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// As its agent describes it.
    pub own: NodeSpec,
    pub overrides: Overrides,
    /// The random id in the agent's data folder.
    pub store: u64,
    pub incarnation: Incarnation,
    /// Its incarnation has ended.
    pub is_lost: bool,
    /// Since a restore, it has yet to say what it runs, or runs something that the cluster does not count.
    pub is_unreconciled: bool,
    pub drain: Option<Drain>,
    /// It has less capacity than it had in use, or vcores began to count. Only then may use exceed capacity.
    pub shrunk: bool,
    /// These two follow from the rest, by [`Node::settled`].
    pub spec: NodeSpec,
    pub state: NodeState,
}

impl Node {
    pub fn new(own: NodeSpec, store: u64, incarnation: Incarnation) -> Self {
        let (overrides, is_lost, is_unreconciled, drain, shrunk) = Default::default();
        let (spec, state) = (own.clone(), NodeState::Running);
        Self { own, overrides, store, incarnation, is_lost, is_unreconciled, drain, shrunk, spec, state }
    }

    #[must_use]
    pub fn settled(self) -> Self {
        let state = match &self.drain {
            Some(drain) if drain.is_over => NodeState::Decommissioned,
            _ if self.is_lost => NodeState::Lost,
            Some(_) => NodeState::Decommissioning,
            None if self.is_unreconciled => NodeState::New,
            None if self.own.problem.is_some() => NodeState::Unhealthy,
            None => NodeState::Running,
        };
        Self { spec: self.overrides.applied_to(self.own.clone()), state, ..self }
    }
}
