//! How many applications each queue and each user has, and which of them are held back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hawser_model::{ApplicationId, QueueId, QueueTree, User};

use crate::Application;

/// An application's place in its queue: by priority, then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: Reverse<i32>,
    pub application: ApplicationId,
}

impl Rank {
    pub fn of(application: &Application) -> Self {
        Self { priority: Reverse(application.priority), application: application.id }
    }
}

/// Of applications that have not ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub live: u32,
    pub admitted: u32,
}

#[derive(Clone, Debug, PartialEq)]
struct Member {
    queue: QueueId,
    user: User,
    rank: Rank,
    is_admitted: bool,
    is_unmanaged: bool,
}

/// By user, and by whether their masters are unmanaged.
type Held = BTreeMap<(User, bool), BTreeSet<Rank>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census {
    members: BTreeMap<ApplicationId, Member>,
    /// A parent's takes in all that is beneath it.
    queues: BTreeMap<QueueId, Count>,
    /// For a user's leaves, and for the root.
    users: BTreeMap<(QueueId, User), Count>,
    pub held: BTreeMap<QueueId, Held>,
}

impl Census {
    pub fn queue(&self, id: QueueId) -> Count {
        self.queues.get(&id).copied().unwrap_or_default()
    }

    /// `queue` is a leaf, or the root.
    pub fn user(&self, queue: QueueId, user: &User) -> Count {
        self.users.get(&(queue, user.clone())).copied().unwrap_or_default()
    }

    pub(super) fn update(&mut self, queues: &QueueTree, queue: QueueId, application: &Application) {
        let (rank, is_admitted) = (Rank::of(application), application.is_admitted);
        let is_same = |it: &Member| (it.queue, it.rank, it.is_admitted) == (queue, rank, is_admitted);
        if application.ending.is_none() && self.members.get(&application.id).is_some_and(is_same) {
            return;
        }
        self.remove(queues, application.id);
        if application.ending.is_none() {
            let (user, is_unmanaged) = (application.user.clone(), application.submission.master.is_none());
            let member = Member { queue, user, rank, is_admitted, is_unmanaged };
            self.count(queues, &member, 1);
            if !is_admitted {
                self.held
                    .entry(queue)
                    .or_default()
                    .entry((member.user.clone(), is_unmanaged))
                    .or_default()
                    .insert(rank);
            }
            self.members.insert(application.id, member);
        }
    }

    pub(super) fn remove(&mut self, queues: &QueueTree, application: ApplicationId) {
        let Some(member) = self.members.remove(&application) else { return };
        self.count(queues, &member, -1);
        if let Some(held) = self.held.get_mut(&member.queue) {
            let line = (member.user, member.is_unmanaged);
            if held.get_mut(&line).is_some_and(|it| it.remove(&member.rank) && it.is_empty()) {
                held.remove(&line);
            }
            if held.is_empty() {
                self.held.remove(&member.queue);
            }
        }
    }

    fn count(&mut self, queues: &QueueTree, member: &Member, by: i32) {
        fn shift<K: Ord + Clone>(counts: &mut BTreeMap<K, Count>, key: K, is_admitted: bool, by: i32) {
            let count = counts.entry(key.clone()).or_default();
            count.live = count.live.saturating_add_signed(by);
            count.admitted = count.admitted.saturating_add_signed(if is_admitted { by } else { 0 });
            if count.live == 0 {
                counts.remove(&key);
            }
        }
        queues.chain(member.queue).for_each(|id| shift(&mut self.queues, id, member.is_admitted, by));
        for id in [member.queue, QueueId::ROOT] {
            shift(&mut self.users, (id, member.user.clone()), member.is_admitted, by);
        }
    }
}
