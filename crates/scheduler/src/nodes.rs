//! The free room of one partition's nodes, as it will be once the plan so far is applied: the state's index, with a few
//! changes on top.

use std::collections::BTreeSet;

use hawser_model::{NodeId, Partition, Rack, Resources};
use hawser_state::index::{Index, Pool, PoolId, Room};
use rustc_hash::FxHashMap;

/// The order of its maps cannot reach a plan.
#[derive(Clone)]
pub(crate) struct Nodes<'a> {
    index: &'a Index,
    partition: &'a Option<Partition>,
    whole: Reach,
    free: FxHashMap<NodeId, Resources>,
    rooms: Vec<Changes>,
}

/// Where a container may go: among our own nodes, and among stock NodeManagers.
pub(crate) type Reach = [Option<PoolId>; 2];

/// To one pool's tree. A plan that changes much of it is quicker on a copy.
#[derive(Clone)]
enum Changes {
    Few(FxHashMap<usize, Room>),
    All(Vec<Room>),
}

impl<'a> Nodes<'a> {
    pub fn new(index: &'a Index, partition: &'a Option<Partition>) -> Self {
        let whole = [false, true].map(|stock| index.pools.find(partition, None, stock));
        Self { index, partition, whole, free: FxHashMap::default(), rooms: Vec::new() }
    }

    /// Makes them look full.
    pub fn hide(&mut self, nodes: &BTreeSet<NodeId>) {
        for &node in nodes {
            if self.whole.contains(&Some(self.index.pools.seats(node)[0].pool)) {
                self.set_free(node, Resources::default());
            }
        }
    }

    pub fn reach(&self, rack: Option<&Rack>, is_hadoop: bool) -> Reach {
        let in_rack = |rack| [false, true].map(|stock| self.index.pools.find(self.partition, Some(rack), stock));
        let [own, stock] = rack.map_or(self.whole, in_rack);
        [own, stock.filter(|_| is_hadoop)]
    }

    pub fn free(&self, node: NodeId) -> &Resources {
        self.free.get(&node).unwrap_or_else(|| &self.index.loads[node.index()].free)
    }

    /// Or as much of it as there is.
    pub fn take(&mut self, node: NodeId, size: &Resources) {
        self.set_free(node, self.free(node).less(size));
    }

    pub fn give(&mut self, node: NodeId, size: &Resources) {
        self.set_free(node, self.free(node).plus(size));
    }

    pub fn most_free_memory(&self) -> u64 {
        self.whole.into_iter().flatten().map(|pool| self.room(pool, Pool::ROOT).memory_mb).max().unwrap_or(0)
    }

    /// False only if no node has room.
    pub fn may_hold(&self, size: &Resources, is_hadoop: bool) -> bool {
        let need = Room::of(size);
        self.reach(None, is_hadoop).into_iter().flatten().any(|pool| self.room(pool, Pool::ROOT).may_hold(need))
    }

    /// A node with room that `accepts` takes. The most free memory is tried first, which spreads the load.
    pub fn find(&self, pools: Reach, size: &Resources, accepts: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        self.search(pools, size, |one, other| one.memory_mb > other.memory_mb, accepts)
    }

    /// To pack, the least of named resources, and then of memory, is tried first. A branch knows only the most that any of
    /// its nodes has free, so that finds a tight fit, and not always the tightest.
    pub fn find_by(
        &self,
        packs: bool,
        pools: Reach,
        size: &Resources,
        accepts: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        match packs {
            true => self.search(
                pools,
                size,
                |one, other| (one.named, one.memory_mb) < (other.named, other.memory_mb),
                accepts,
            ),
            false => self.find(pools, size, accepts),
        }
    }

    fn search(
        &self,
        mut pools: Reach,
        size: &Resources,
        is_better: impl Fn(Room, Room) -> bool + Copy,
        accepts: impl Fn(NodeId) -> bool,
    ) -> Option<NodeId> {
        if let [Some(first), Some(second)] = pools
            && is_better(self.room(second, Pool::ROOT), self.room(first, Pool::ROOT))
        {
            pools.reverse();
        }
        let (need, suits) = (Room::of(size), |node| size.fits_in(self.free(node)) && accepts(node));
        pools.into_iter().flatten().find_map(|pool| {
            let tree = self.index.pools.get(pool);
            match self.rooms.get(pool.index()) {
                Some(Changes::All(rooms)) => descend(tree, |position| rooms[position], need, is_better, suits),
                _ => descend(tree, |position| self.room(pool, position), need, is_better, suits),
            }
        })
    }

    #[inline]
    fn room(&self, pool: PoolId, position: usize) -> Room {
        let changed = match self.rooms.get(pool.index()) {
            Some(Changes::All(rooms)) => return rooms[position],
            Some(Changes::Few(rooms)) => rooms.get(&position).copied(),
            None => None,
        };
        changed.unwrap_or_else(|| self.index.pools.get(pool).rooms()[position])
    }

    fn set_free(&mut self, node: NodeId, free: Resources) {
        for seat in self.index.pools.seats(node) {
            let (tree, at) = (self.index.pools.get(seat.pool), seat.pool.index());
            if self.rooms.len() <= at {
                self.rooms.resize(at + 1, Changes::Few(FxHashMap::default()));
            }
            if let Changes::Few(few) = &self.rooms[at]
                && few.len() >= tree.rooms().len() / 64
            {
                let mut all = tree.rooms().to_vec();
                few.iter().for_each(|(&position, &room)| all[position] = room);
                self.rooms[at] = Changes::All(all);
            }
            let (mut position, mut room) = (tree.leaf_of(seat), Room::of(&free));
            while position >= Pool::ROOT && self.room(seat.pool, position) != room {
                match &mut self.rooms[at] {
                    Changes::Few(rooms) => drop(rooms.insert(position, room)),
                    Changes::All(rooms) => rooms[position] = room,
                }
                room = room.widened(self.room(seat.pool, position ^ 1));
                position /= 2;
            }
        }
        self.free.insert(node, free);
    }
}

/// The first node that suits, depth first, taking the better branch each time.
fn descend(
    tree: &Pool,
    room: impl Fn(usize) -> Room,
    need: Room,
    is_better: impl Fn(Room, Room) -> bool,
    suits: impl Fn(NodeId) -> bool,
) -> Option<NodeId> {
    // A bit for each level on the way down, set where the other branch is still to be tried.
    let (mut position, mut untried) = (room(Pool::ROOT).may_hold(need).then_some(Pool::ROOT)?, 0u64);
    loop {
        if !tree.is_leaf(position) {
            // Which way it goes cannot be foreseen, so this has no jump that depends on it.
            let (left, right) = (room(position * 2), room(position * 2 + 1));
            let (fits_left, fits_right) = (left.may_hold(need), right.may_hold(need));
            if fits_left | fits_right {
                position = position * 2 + usize::from(fits_right & (!fits_left | is_better(right, left)));
                untried = untried << 1 | u64::from(fits_left & fits_right);
                continue;
            }
        } else if let Some(node) = tree.node_at(position).filter(|&node| suits(node)) {
            return Some(node);
        }
        let levels = (untried != 0).then(|| untried.trailing_zeros())?;
        (position, untried) = (position >> levels ^ 1, untried >> levels ^ 1);
    }
}
