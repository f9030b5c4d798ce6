//! Nodes in trees by their free room: one tree for each partition, and one for each rack within it.
//! Stock NodeManagers have trees of their own, as not every application can use them.

use std::collections::BTreeMap;

use hawser_model::{NodeId, NodeSpec, Partition, Rack, Resources};

/// The most that any one node below a branch has free, by each measure.
///
/// The maxima may come from different nodes, so this can only rule a branch out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub memory_mb: u64,
    /// Among nodes with a free core. It rules out the usual full cluster, where some nodes lack one and some the other.
    pub memory_beside_a_vcore_mb: u64,
    pub vcores: u64,
    /// All named resources added up.
    pub named: u64,
}

impl Room {
    #[inline]
    pub fn of(free: &Resources) -> Self {
        Self {
            memory_mb: free.memory_mb,
            memory_beside_a_vcore_mb: if free.vcores > 0 { free.memory_mb } else { 0 },
            vcores: free.vcores,
            named: if free.has_named() { free.named().map(|it| it.1).fold(0, u64::saturating_add) } else { 0 },
        }
    }

    #[must_use]
    #[inline]
    pub fn widened(self, other: Self) -> Self {
        Self {
            memory_mb: self.memory_mb.max(other.memory_mb),
            memory_beside_a_vcore_mb: self.memory_beside_a_vcore_mb.max(other.memory_beside_a_vcore_mb),
            vcores: self.vcores.max(other.vcores),
            named: self.named.max(other.named),
        }
    }

    #[inline]
    pub fn may_hold(self, need: Self) -> bool {
        (self.memory_mb >= need.memory_mb)
            & (self.memory_beside_a_vcore_mb >= need.memory_beside_a_vcore_mb)
            & (self.vcores >= need.vcores)
            & (self.named >= need.named)
    }
}

/// A complete binary tree in an array: the root is at 1, and the children of `n` are at `2n` and `2n + 1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    nodes: Vec<NodeId>,
    tree: Vec<Room>,
}

impl Pool {
    pub const ROOT: usize = 1;

    /// By position.
    #[inline]
    pub fn rooms(&self) -> &[Room] {
        &self.tree
    }

    #[inline]
    pub fn is_leaf(&self, position: usize) -> bool {
        position >= self.width()
    }

    pub fn node_at(&self, leaf: usize) -> Option<NodeId> {
        self.nodes.get(leaf - self.width()).copied()
    }

    pub fn leaf_of(&self, seat: Seat) -> usize {
        self.width() + seat.slot
    }

    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    fn width(&self) -> usize {
        self.tree.len() / 2
    }

    fn push(&mut self, node: NodeId) -> usize {
        let width = self.width();
        if self.nodes.len() == width {
            let leaves = std::mem::replace(&mut self.tree, vec![Room::default(); width * 4]).split_off(width);
            leaves.into_iter().enumerate().for_each(|(slot, room)| self.set(slot, room));
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn set(&mut self, slot: usize, mut room: Room) {
        let mut position = self.width() + slot;
        while position >= Self::ROOT && self.tree[position] != room {
            self.tree[position] = room;
            room = room.widened(self.tree[position ^ 1]);
            position /= 2;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PoolId(usize);

impl PoolId {
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub pool: PoolId,
    slot: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pools {
    pools: Vec<Pool>,
    ids: BTreeMap<(Option<Partition>, Option<Rack>, bool), PoolId>,
    /// By `NodeId`: its seat in its partition, then in its rack.
    seats: Vec<[Seat; 2]>,
}

impl Pools {
    /// The nodes of a partition, or of one rack in it: our own, or the stock NodeManagers.
    pub fn find(&self, partition: &Option<Partition>, rack: Option<&Rack>, stock: bool) -> Option<PoolId> {
        self.ids.get(&(partition.clone(), rack.cloned(), stock)).copied()
    }

    /// One that has both kinds of node comes twice.
    pub fn racks<'a>(&'a self, partition: &'a Option<Partition>) -> impl Iterator<Item = &'a Rack> {
        self.ids.keys().filter(move |it| it.0 == *partition).filter_map(|it| it.1.as_ref())
    }

    #[inline]
    pub fn get(&self, id: PoolId) -> &Pool {
        &self.pools[id.0]
    }

    #[inline]
    pub fn seats(&self, node: NodeId) -> [Seat; 2] {
        self.seats[node.index()]
    }

    /// Nodes are seated in order of id.
    pub(super) fn seat(&mut self, node: NodeId, spec: &NodeSpec) {
        let seats = [None, Some(spec.rack.clone())].map(|rack| {
            let pool = *self.ids.entry((spec.partition.clone(), rack, spec.stock.is_some())).or_insert_with(|| {
                self.pools.push(Pool { nodes: Vec::new(), tree: vec![Room::default(); 2] });
                PoolId(self.pools.len() - 1)
            });
            Seat { pool, slot: self.pools[pool.0].push(node) }
        });
        self.seats.push(seats);
    }

    pub(super) fn set_free(&mut self, node: NodeId, free: &Resources) {
        let room = Room::of(free);
        for seat in self.seats(node) {
            self.pools[seat.pool.0].set(seat.slot, room);
        }
    }
}
