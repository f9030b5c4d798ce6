//! Remembers which queues can get nothing whatever room there is, so that a plan passes them over at no cost until
//! something in them changes.

use hawser_model::QueueId;
use hawser_state::index::Stamp;

use crate::Wait;
use crate::books::Books;

/// Of one partition.
#[derive(Default)]
pub(crate) struct Stalls {
    /// Of the shares.
    stamp: u64,
    /// By `QueueId`: the stamp of its load when it was last judged, and whether it was stalled.
    verdicts: Vec<(u64, bool)>,
    /// In the last plan they had a turn for which there was nothing. Children come before their parents.
    suspects: Vec<QueueId>,
}

impl Stalls {
    pub fn suspect(&mut self, id: QueueId) {
        self.suspects.push(id);
    }

    pub fn is_known(&self, books: &Books<'_>, id: QueueId) -> bool {
        self.verdicts.get(id.index()).is_some_and(|it| it.1 && it.0 == books.load.queue(id).stamp.number())
    }

    /// Judges the suspects. `books` must hold nothing of a plan.
    pub fn review(&mut self, books: &mut Books<'_>, shares: Stamp) {
        if std::mem::replace(&mut self.stamp, shares.number()) != self.stamp {
            self.verdicts.clear();
            self.suspects.clear();
        }
        self.verdicts.resize(books.queues.queues().len(), (0, false));
        for id in std::mem::take(&mut self.suspects) {
            let load = books.load.queue(id);
            let is_stalled = match books.queues.spec(id).is_parent {
                true => load.waiting_children.iter().all(|&child| self.is_known(books, child)),
                false if self.verdicts[id.index()].0 == load.stamp.number() => continue,
                // Only what depends on nothing outside the leaf counts here.
                false => load.users.iter().all(|(user, its)| {
                    books.is_over_limit_with(id, user, its)
                        || its.lines.keys().all(|want| {
                            let own_masters = |bar| matches!(bar, Wait::MasterShare { user: Some(_), .. });
                            books.is_capped(id, &want.size)
                                || (want.for_master && books.master_bar(id, user, &want.size).is_some_and(own_masters))
                        })
                }),
            };
            self.verdicts[id.index()] = (load.stamp.number(), is_stalled);
        }
    }
}
