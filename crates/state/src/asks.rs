//! The table of what an attempt still wants.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use hawser_model::limits::{GANG_CONTAINERS, GANGS};
use hawser_model::{Ask, AskKey, Gang, Invalid, Locality, NodeName, NodeSpec, Place, Rack, Shape, UnixMs, require};
use imbl::{OrdMap, OrdSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub count: u32,
    pub relax_locality: bool,
}

/// The rows of one key. No row has a count of 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub total: Row,
    pub racks: OrdMap<Rack, Row>,
    pub nodes: OrdMap<NodeName, u32>,
    /// When it began to wait.
    pub since: UnixMs,
}

impl Group {
    fn rows(&self) -> usize {
        1 + self.racks.len() + self.nodes.len()
    }

    /// Whether a container may be placed on `node` for the row that `locality` names.
    pub fn allows(&self, node: &NodeSpec, locality: Locality) -> bool {
        match locality {
            Locality::Node => self.nodes.contains_key(&node.name),
            Locality::Rack => self.racks.get(&node.rack).is_some_and(|row| row.relax_locality),
            Locality::Any => self.total.relax_locality,
        }
    }

    /// The narrowest row that allows `node`.
    pub fn level_for(&self, node: &NodeSpec) -> Option<Locality> {
        [Locality::Node, Locality::Rack, Locality::Any].into_iter().find(|&level| self.allows(node, level))
    }

    /// As in YARN, a grant counts against the row that it was made for, and each wider one.
    fn count_grant(&mut self, node: &NodeSpec, locality: Locality) {
        if locality == Locality::Node {
            let left = self.nodes.get(&node.name).map_or(0, |count| count - 1);
            self.set(&Place::Node(node.name.clone()), Row { count: left, relax_locality: true });
        }
        if let Some(&row) = self.racks.get(&node.rack).filter(|_| locality != Locality::Any) {
            self.set(&Place::Rack(node.rack.clone()), Row { count: row.count - 1, ..row });
        }
        self.total.count -= 1;
    }

    fn set(&mut self, place: &Place, row: Row) {
        match (place, row.count) {
            (Place::Any, _) => self.total = row,
            (Place::Rack(rack), 0) => drop(self.racks.remove(rack)),
            (Place::Rack(rack), _) => drop(self.racks.insert(rack.clone(), row)),
            (Place::Node(name), 0) => drop(self.nodes.remove(name)),
            (Place::Node(name), count) => drop(self.nodes.insert(name.clone(), count)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Asks {
    groups: OrdMap<Arc<AskKey>, Group>,
    /// How many containers of each shape are wanted.
    shapes: BTreeMap<Shape, u64>,
    gangs: BTreeMap<Gang, OrdSet<Arc<AskKey>>>,
    rows: usize,
    pending: u64,
}

impl Asks {
    /// In the order in which they are served.
    pub fn groups(&self) -> impl Iterator<Item = (&Arc<AskKey>, &Group)> {
        self.groups.iter()
    }

    /// The one that is served after that of `key`, or first.
    pub fn group_after(&self, key: Option<&AskKey>) -> Option<(&Arc<AskKey>, &Group)> {
        match key {
            None => self.groups.get_min().map(|(key, group)| (key, group)),
            Some(_) if self.groups.len() == 1 => None,
            Some(key) => self.groups.range::<_, AskKey>((Bound::Excluded(key), Bound::Unbounded)).next(),
        }
    }

    pub fn group(&self, key: &AskKey) -> Option<(&Arc<AskKey>, &Group)> {
        self.groups.get_key_value(key)
    }

    /// With how many containers of each are wanted.
    pub fn shapes(&self) -> impl Iterator<Item = (&Shape, u64)> {
        self.shapes.iter().map(|(shape, &count)| (shape, count))
    }

    pub fn gangs(&self) -> impl Iterator<Item = &Gang> {
        self.gangs.keys()
    }

    /// The groups of a gang, in order.
    pub fn members(&self, gang: &Gang) -> impl Iterator<Item = (&Arc<AskKey>, &Group)> + use<'_> {
        self.gangs.get(gang).into_iter().flatten().filter_map(|key| self.group(key))
    }

    fn size_of(&self, gang: &Gang) -> usize {
        self.members(gang).map(|(_, group)| group.total.count as usize).sum()
    }

    /// How many of its containers a gang must be granted at least.
    pub fn fewest(&self, gang: &Gang) -> usize {
        gang.minimum.map_or(usize::MAX, |it| it as usize).min(self.size_of(gang))
    }

    pub fn gives_up_at(&self, gang: &Gang) -> Option<UnixMs> {
        let timeout = gang.timeout?;
        Some(self.members(gang).map(|(_, group)| group.since).min()?.after(timeout))
    }

    pub(crate) fn drop_gang(&mut self, gang: &Gang) {
        self.gangs.get(gang).cloned().iter().flatten().for_each(|key| _ = self.take(key));
    }

    pub(crate) fn check_gangs(&self) -> Result<(), Invalid> {
        require!(self.gangs.len() <= GANGS, "an attempt has at most {GANGS} gangs waiting");
        for (gang, next) in self.gangs().zip(self.gangs().skip(1).map(Some).chain([None])) {
            let (id, mut partitions) = (gang.id, self.members(gang).map(|(key, _)| &key.shape.partition));
            require!(
                next.is_none_or(|next| next.id != id),
                "the asks of gang {id} differ in its minimum or its timeout"
            );
            require!(self.size_of(gang) <= GANG_CONTAINERS as usize, "a gang has at most {GANG_CONTAINERS} containers");
            require!(
                gang.minimum.is_none_or(|it| it as usize <= self.size_of(gang)),
                "gang {id} is below its own minimum"
            );
            let first = partitions.next();
            require!(partitions.all(|it| Some(it) == first), "the asks of gang {id} have different labels");
        }
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many containers are wanted in all.
    pub fn pending(&self) -> u64 {
        self.pending
    }

    /// The rows of one group that would make it again.
    pub fn rows_of<'a>(key: &'a AskKey, group: &'a Group) -> impl Iterator<Item = Ask> + 'a {
        let racks = group.racks.iter().map(|(rack, &row)| (Place::Rack(rack.clone()), row));
        let nodes =
            group.nodes.iter().map(|(name, &count)| (Place::Node(name.clone()), Row { count, relax_locality: true }));
        let rows = std::iter::once((Place::Any, group.total)).chain(racks).chain(nodes);
        rows.map(|(place, Row { count, relax_locality })| Ask { key: key.clone(), place, count, relax_locality })
    }

    /// Replaces rows, which may come in any order.
    pub fn set(&mut self, asks: impl IntoIterator<Item = Ask>, now: UnixMs) {
        let mut edited = BTreeMap::new();
        for Ask { key, place, count, relax_locality } in asks {
            let group = edited.entry(Arc::new(key)).or_insert_with_key(|key| {
                let total = Row { count: 0, relax_locality: true };
                self.take(key).unwrap_or_else(|| Group {
                    total,
                    racks: OrdMap::new(),
                    nodes: OrdMap::new(),
                    since: now,
                })
            });
            group.set(&place, Row { count, relax_locality });
        }
        edited.into_iter().for_each(|(key, group)| self.put(key, group));
    }

    pub(crate) fn move_times(&mut self, moved: impl Fn(UnixMs) -> UnixMs) {
        let groups = std::mem::take(&mut self.groups).into_iter();
        self.groups = groups.map(|(key, group)| (key, Group { since: moved(group.since), ..group })).collect();
    }

    /// Counts a grant against the group, if it still wants one there.
    pub(crate) fn claim(&mut self, key: &AskKey, node: &NodeSpec, locality: Locality) -> bool {
        let Some(group) = self.groups.get_mut(key).filter(|group| group.allows(node, locality)) else { return false };
        self.rows -= group.rows();
        group.count_grant(node, locality);
        self.rows += group.rows();
        if group.total.count == 0 {
            self.take(key);
        }
        self.want_fewer(&key.shape, 1);
        true
    }

    fn want_fewer(&mut self, shape: &Shape, count: u32) {
        self.pending -= u64::from(count);
        match self.shapes.get_mut(shape) {
            Some(wanted) if *wanted > count.into() => *wanted -= u64::from(count),
            _ => drop(self.shapes.remove(shape)),
        }
    }

    fn take(&mut self, key: &AskKey) -> Option<Group> {
        let group = self.groups.remove(key)?;
        self.rows -= group.rows();
        self.want_fewer(&key.shape, group.total.count);
        if let Some(gang) = key.gang()
            && self.gangs.get_mut(gang).is_some_and(|keys| keys.remove(key).is_some() && keys.is_empty())
        {
            self.gangs.remove(gang);
        }
        Some(group)
    }

    fn put(&mut self, key: Arc<AskKey>, group: Group) {
        if group.total.count > 0 {
            self.rows += group.rows();
            self.pending += u64::from(group.total.count);
            *self.shapes.entry(key.shape.clone()).or_default() += u64::from(group.total.count);
            if let Some(gang) = key.gang() {
                self.gangs.entry(*gang).or_default().insert(key.clone());
            }
            self.groups.insert(key, group);
        }
    }
}
