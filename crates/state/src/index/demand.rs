//! What each queue holds, and who in it is waiting for what.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hawser_model::{ApplicationId, QueuePath, Resources, Shape};

use crate::Application;

/// An application's place in its queue: by priority, then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority: Reverse<i32>,
    pub application: ApplicationId,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Want {
    pub shape: Shape,
    pub for_master: bool,
    pub is_hadoop: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueueLoad {
    /// Those that have not ended.
    pub applications: u32,
    pub used: Resources,
    pub used_by_masters: Resources,
    /// Kept by what is wanted, so that a plan never visits an application for which nothing fits.
    pub waiting: BTreeMap<Want, BTreeSet<Rank>>,
}

/// What one application adds to its queue.
#[derive(Clone, Debug, PartialEq)]
struct Share {
    queue: QueuePath,
    rank: Rank,
    is_live: bool,
    used: Resources,
    used_by_master: Resources,
    wants: Vec<Want>,
}

impl Share {
    fn of(application: &Application) -> Self {
        let attempt = &application.attempt;
        let is_hadoop = application.submission.is_hadoop;
        let want = |shape: &Shape, for_master| Want { shape: shape.clone(), for_master, is_hadoop };
        let master = application.waiting_master().map(|master| want(&master.shape, true));
        let tasks = attempt.asks.shapes().filter(|_| attempt.outbox.room_for_grants() > 0);
        Self {
            queue: application.queue.clone(),
            rank: Rank { priority: Reverse(application.priority), application: application.id },
            is_live: application.ending.is_none(),
            used: application.used.clone(),
            used_by_master: application
                .master_container()
                .map(|it| it.grant.key.shape.size.clone())
                .unwrap_or_default(),
            wants: master.into_iter().chain(tasks.map(|shape| want(shape, false))).collect(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    queues: BTreeMap<QueuePath, QueueLoad>,
    shares: BTreeMap<ApplicationId, Share>,
}

impl Demand {
    /// `None` for a queue that holds nothing.
    pub fn queue(&self, path: &QueuePath) -> Option<&QueueLoad> {
        self.queues.get(path)
    }

    pub(crate) fn update(&mut self, application: &Application) {
        self.remove(application.id);
        let share = Share::of(application);
        let load = self.queues.entry(share.queue.clone()).or_default();
        load.applications += u32::from(share.is_live);
        load.used = load.used.plus(&share.used);
        load.used_by_masters = load.used_by_masters.plus(&share.used_by_master);
        for want in &share.wants {
            load.waiting.entry(want.clone()).or_default().insert(share.rank);
        }
        self.shares.insert(application.id, share);
    }

    pub(crate) fn remove(&mut self, application: ApplicationId) {
        let Some(share) = self.shares.remove(&application) else { return };
        let load = self.queues.entry(share.queue.clone()).or_default();
        load.applications -= u32::from(share.is_live);
        load.used = load.used.less(&share.used);
        load.used_by_masters = load.used_by_masters.less(&share.used_by_master);
        for want in &share.wants {
            if load.waiting.get_mut(want).is_some_and(|line| line.remove(&share.rank) && line.is_empty()) {
                load.waiting.remove(want);
            }
        }
        if *load == QueueLoad::default() {
            self.queues.remove(&share.queue);
        }
    }
}
