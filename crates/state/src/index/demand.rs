//! What each queue and each user holds of each partition, and who is waiting for what.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use hawser_model::{ApplicationId, Partition, QueueId, QueueTree, Resources, Shape, User};

use super::{Rank, Stamp};
use crate::Application;

/// What one application is taken to want of a resource at most, so that no sum can overflow.
const MOST_PENDING: u64 = 1 << 44;

/// They sort by memory first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Want {
    pub size: Resources,
    pub for_master: bool,
    pub is_hadoop: bool,
}

/// Applications that want the same, each with what it holds.
pub type Line = BTreeMap<Rank, Resources>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UserLoad {
    pub used: Resources,
    pub used_by_masters: Resources,
    /// How many applications are in the lines.
    pub waiting: u32,
    /// Kept by what is wanted, so that a plan never visits an application for which nothing fits.
    pub lines: BTreeMap<Want, Line>,
}

/// A parent's takes in all that is beneath it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueLoad {
    pub used: Resources,
    pub used_by_masters: Resources,
    pub pending: Resources,
    /// How many applications are in the lines.
    pub waiting: u32,
    /// Of a parent.
    pub waiting_children: BTreeSet<QueueId>,
    /// Of a leaf.
    pub users: BTreeMap<User, UserLoad>,
    pub stamp: Stamp,
    parts: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionLoad {
    queues: BTreeMap<QueueId, QueueLoad>,
    /// With how many applications want each.
    pub wants: BTreeMap<Want, u32>,
}

/// What one application adds to one partition.
#[derive(Clone, Debug, Default, PartialEq)]
struct Part {
    partition: Option<Partition>,
    used: Resources,
    used_by_master: Resources,
    pending: Resources,
    /// Sorted.
    wants: Vec<Want>,
}

#[derive(Clone, Debug, PartialEq)]
struct Place {
    queue: QueueId,
    user: User,
    rank: Rank,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    partitions: BTreeMap<Option<Partition>, PartitionLoad>,
    applications: BTreeMap<ApplicationId, (Place, Vec<Part>)>,
}

/// None of them is empty.
fn parts_of(
    queues: &QueueTree,
    application: &Application,
    labelled: Option<&BTreeMap<Partition, Resources>>,
) -> Vec<Part> {
    fn part<'a>(parts: &'a mut Vec<Part>, partition: &Option<Partition>) -> &'a mut Part {
        let position = parts.iter().position(|it| it.partition == *partition).unwrap_or_else(|| {
            parts.push(Part { partition: partition.clone(), ..Part::default() });
            parts.len() - 1
        });
        &mut parts[position]
    }
    let (attempt, submission) = (&application.attempt, &application.submission);
    let mut parts = vec![Part { used: application.used.clone(), ..Part::default() }];
    for (label, used) in labelled.into_iter().flatten() {
        parts[0].used = parts[0].used.less(used);
        part(&mut parts, &Some(label.clone())).used = used.clone();
    }
    let is_running = application.is_admitted && application.ending.is_none();
    if let Some(Shape { size, partition }) = application.master_container().map(|it| &it.grant.key.shape) {
        part(&mut parts, partition).used_by_master = size.clone();
    } else if is_running && submission.master.is_none() && queues.scheduling.charges_unmanaged {
        parts[0].used_by_master = queues.scheduling.smallest.clone();
    }
    let master = application.waiting_master().map(|master| (&master.shape, 1));
    for (shape, count) in master.into_iter().chain(attempt.asks.shapes()).filter(|_| is_running) {
        let part = part(&mut parts, &shape.partition);
        part.pending = part.pending.plus(&shape.size.times(count)).map(|_, amount| amount.min(MOST_PENDING));
        if master.is_some() || attempt.outbox.room_for_grants() > 0 {
            let (for_master, is_hadoop) = (master.is_some(), submission.is_hadoop);
            part.wants.push(Want { size: shape.size.clone(), for_master, is_hadoop });
        }
    }
    parts.retain(|it| [&it.used, &it.used_by_master, &it.pending].iter().any(|it| it.memory_mb > 0));
    parts
}

impl Demand {
    pub fn partitions(&self) -> impl Iterator<Item = (&Option<Partition>, &PartitionLoad)> {
        self.partitions.iter()
    }

    pub fn partition(&self, partition: &Option<Partition>) -> &PartitionLoad {
        static EMPTY: LazyLock<PartitionLoad> = LazyLock::new(PartitionLoad::default);
        self.partitions.get(partition).unwrap_or(&EMPTY)
    }

    /// What an application holds of each partition in which it holds or wants something.
    pub fn holdings(&self, application: ApplicationId) -> impl Iterator<Item = (&Option<Partition>, &Resources)> {
        let parts = self.applications.get(&application).into_iter().flat_map(|(_, parts)| parts);
        parts.map(|part| (&part.partition, &part.used))
    }

    pub(super) fn update(
        &mut self,
        queues: &QueueTree,
        queue: QueueId,
        application: &Application,
        labelled: Option<&BTreeMap<Partition, Resources>>,
    ) {
        let (rank, parts) = (Rank::of(application), parts_of(queues, application, labelled));
        if self.applications.get(&application.id).is_some_and(|(it, _)| (it.queue, it.rank) != (queue, rank)) {
            self.remove(queues, application.id);
        }
        let (place, former) = (self.applications.entry(application.id))
            .or_insert_with(|| (Place { queue, user: application.user.clone(), rank }, Vec::new()));
        for before in former.iter().filter(|before| parts.iter().all(|it| it.partition != before.partition)) {
            shift(&mut self.partitions, queues, place, Some(before), None);
        }
        for after in &parts {
            let before = former.iter().find(|it| it.partition == after.partition);
            if before != Some(after) {
                shift(&mut self.partitions, queues, place, before, Some(after));
            }
        }
        *former = parts;
    }

    pub(super) fn remove(&mut self, queues: &QueueTree, application: ApplicationId) {
        let Some((place, parts)) = self.applications.remove(&application) else { return };
        parts.iter().for_each(|part| shift(&mut self.partitions, queues, &place, Some(part), None));
    }
}

fn shift(
    partitions: &mut BTreeMap<Option<Partition>, PartitionLoad>,
    queues: &QueueTree,
    place: &Place,
    before: Option<&Part>,
    after: Option<&Part>,
) {
    let Some(Part { partition, .. }) = before.or(after) else { return };
    let load = partitions.entry(partition.clone()).or_default();
    let (nothing, more_parts) = (Part::default(), i32::from(after.is_some()) - i32::from(before.is_some()));
    load.shift(queues, place, before.unwrap_or(&nothing), after.unwrap_or(&nothing), more_parts);
    if load.queues.is_empty() {
        partitions.remove(partition);
    }
}

impl PartitionLoad {
    pub fn queue(&self, id: QueueId) -> &QueueLoad {
        static EMPTY: LazyLock<QueueLoad> = LazyLock::new(QueueLoad::default);
        self.queues.get(&id).unwrap_or(&EMPTY)
    }

    fn shift(&mut self, queues: &QueueTree, place: &Place, before: &Part, after: &Part, more_parts: i32) {
        let more_waiting = i32::from(!after.wants.is_empty()) - i32::from(!before.wants.is_empty());
        let dropped = || before.wants.iter().filter(|want| after.wants.binary_search(want).is_err());
        for want in dropped() {
            match self.wants.get_mut(want) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.wants.remove(want)),
            }
        }
        for want in after.wants.iter().filter(|want| before.wants.binary_search(want).is_err()) {
            *self.wants.entry(want.clone()).or_default() += 1;
        }

        let (stamp, mut below) = (Stamp::default(), None);
        for id in queues.chain(place.queue) {
            let load = self.queues.entry(id).or_default();
            load.used = load.used.less(&before.used).plus(&after.used);
            load.used_by_masters = load.used_by_masters.less(&before.used_by_master).plus(&after.used_by_master);
            load.pending = load.pending.less(&before.pending).plus(&after.pending);
            load.waiting = load.waiting.saturating_add_signed(more_waiting);
            (load.parts, load.stamp) = (load.parts.saturating_add_signed(more_parts), stamp);
            match below.replace((id, load.waiting > 0)) {
                Some(_) if more_waiting == 0 => {}
                Some((child, true)) => drop(load.waiting_children.insert(child)),
                Some((child, false)) => drop(load.waiting_children.remove(&child)),
                None => {
                    let user = load.users.entry(place.user.clone()).or_default();
                    user.used = user.used.less(&before.used).plus(&after.used);
                    user.used_by_masters =
                        user.used_by_masters.less(&before.used_by_master).plus(&after.used_by_master);
                    user.waiting = user.waiting.saturating_add_signed(more_waiting);
                    for want in dropped() {
                        if user.lines.get_mut(want).is_some_and(|it| it.remove(&place.rank).is_some() && it.is_empty())
                        {
                            user.lines.remove(want);
                        }
                    }
                    for want in &after.wants {
                        user.lines.entry(want.clone()).or_default().insert(place.rank, after.used.clone());
                    }
                    if *user == UserLoad::default() {
                        load.users.remove(&place.user);
                    }
                }
            }
            if load.parts == 0 {
                self.queues.remove(&id);
            }
        }
    }
}
