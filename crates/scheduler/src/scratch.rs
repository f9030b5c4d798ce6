//! The nodes' free room as it will be once the plan so far is applied: the state's index, with a few changes on top.

use hawser_model::{NodeId, Resources};
use hawser_state::index::{Index, Pool, PoolId, Room};
use rustc_hash::FxHashMap;

/// Its maps are only looked up, never iterated, so their order cannot reach a plan.
pub(crate) struct Scratch<'a> {
    index: &'a Index,
    free: FxHashMap<NodeId, Resources>,
    rooms: FxHashMap<(PoolId, usize), Room>,
}

/// Where a container may go: among our own nodes, and among stock NodeManagers.
pub(crate) type Reach = [Option<PoolId>; 2];

/// What a hidden node had free.
pub(crate) struct Hidden(NodeId, Resources);

impl<'a> Scratch<'a> {
    pub fn new(index: &'a Index) -> Self {
        Self { index, free: FxHashMap::default(), rooms: FxHashMap::default() }
    }

    pub fn free(&self, node: NodeId) -> &Resources {
        self.free.get(&node).unwrap_or_else(|| &self.index.loads[node.index()].free)
    }

    pub fn take(&mut self, node: NodeId, size: &Resources) {
        self.set_free(node, self.free(node).less(size));
    }

    /// Makes a node look full. Reveal nodes in the opposite order.
    pub fn hide(&mut self, node: NodeId) -> Hidden {
        let hidden = Hidden(node, self.free(node).clone());
        self.set_free(node, Resources::default());
        hidden
    }

    pub fn reveal(&mut self, Hidden(node, free): Hidden) {
        self.set_free(node, free);
    }

    /// False only if no node of the pool has room.
    pub fn may_hold(&self, pool: PoolId, size: &Resources) -> bool {
        self.room(pool, Pool::ROOT).may_hold(Room::of(size))
    }

    /// A node of the pools with room. The most free memory is tried first, which spreads the load.
    pub fn find(&self, mut pools: Reach, size: &Resources) -> Option<NodeId> {
        if let [Some(first), Some(second)] = pools
            && self.room(second, Pool::ROOT).memory_mb > self.room(first, Pool::ROOT).memory_mb
        {
            pools.reverse();
        }
        let mut promising = pools.into_iter().flatten().filter(|&pool| self.may_hold(pool, size));
        promising.find_map(|pool| self.descend(pool, Pool::ROOT, size, Room::of(size)))
    }

    fn descend(&self, pool: PoolId, position: usize, size: &Resources, need: Room) -> Option<NodeId> {
        let tree = self.index.pools.get(pool);
        if tree.is_leaf(position) {
            return tree.node_at(position).filter(|&node| size.fits_in(self.free(node)));
        }
        let mut branches = [position * 2, position * 2 + 1].map(|child| (child, self.room(pool, child)));
        if branches[1].1.memory_mb > branches[0].1.memory_mb {
            branches.reverse();
        }
        let mut promising = branches.into_iter().filter(|(_, room)| room.may_hold(need));
        promising.find_map(|(child, _)| self.descend(pool, child, size, need))
    }

    fn room(&self, pool: PoolId, position: usize) -> Room {
        self.rooms.get(&(pool, position)).copied().unwrap_or_else(|| self.index.pools.get(pool).room(position))
    }

    fn set_free(&mut self, node: NodeId, free: Resources) {
        for seat in self.index.pools.seats(node) {
            let (mut position, mut room) = (self.index.pools.get(seat.pool).leaf_of(seat), Room::of(&free));
            while position >= Pool::ROOT && self.room(seat.pool, position) != room {
                self.rooms.insert((seat.pool, position), room);
                room = room.widened(self.room(seat.pool, position ^ 1));
                position /= 2;
            }
        }
        self.free.insert(node, free);
    }
}
