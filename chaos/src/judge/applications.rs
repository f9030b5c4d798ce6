//! Whether submissions, kills and reads are linearizable.
//!
//! An application only moves forward: through its attempts, to one end. So the calls on it have an order that explains
//! them exactly when no read sees less than a call that returned before it began, all agree on the end, and none sees
//! a kill that was not yet sent. Applications are independent, but for their ids, which rise.

use std::collections::{BTreeMap, BTreeSet};

use hawser_model::{ApplicationId, ApplicationState};

use crate::history::Seen;
use crate::{Event, Record};

/// Whether it has ended, its attempt, and whether that attempt's master has registered.
type Progress = (bool, u32, bool);

fn progress(seen: &Seen) -> Progress {
    (seen.state.has_ended(), seen.attempts, seen.state != ApplicationState::Accepted)
}

/// The most that had been seen by each position in the history.
struct Peaks<T>(Vec<(usize, T)>);

impl<T: Ord + Copy> Peaks<T> {
    fn note(&mut self, position: usize, value: T) {
        if self.0.last().is_none_or(|(_, peak)| value > *peak) {
            self.0.push((position, value));
        }
    }

    fn before(&self, position: usize) -> Option<T> {
        self.0[..self.0.partition_point(|(at, _)| *at < position)].last().map(|(_, peak)| *peak)
    }
}

pub(super) fn check(records: &[Record], forgets: bool) -> Vec<String> {
    let mut violations = Vec::new();
    let (mut ids, mut peaks) = (Peaks(Vec::new()), BTreeMap::<ApplicationId, Peaks<Progress>>::new());
    let (mut name_of, mut id_of, mut ends) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let (mut kills_sent, mut forgotten) = (BTreeSet::new(), BTreeMap::new());
    for (position, Record { at_ms, event }) in records.iter().enumerate() {
        let mut fail = |what: String| violations.push(format!("at {at_ms} ms, {what}"));
        // The workload names each application by its key.
        let (id, name, reached) = match event {
            Event::Submitted { began, key, id } => {
                if let Some(earlier) = ids.before(*began).filter(|earlier| earlier >= id) {
                    fail(format!("{id} was issued after {earlier}"));
                }
                ids.note(position, *id);
                (*id, Some(key), (false, 1, false))
            }
            Event::KillSent { id } => {
                kills_sent.insert(*id);
                continue;
            }
            Event::Killed { id } => (*id, None, (true, 0, false)),
            Event::Read { began, id, seen } => {
                let known = peaks.get(id).and_then(|peaks| peaks.before(*began));
                let Some(seen) = seen else {
                    // An idle application ends only by a kill, and so cannot be forgotten without one.
                    let may_have_ended =
                        kills_sent.contains(id) || name_of.get(id).is_some_and(|it: &&String| !it.starts_with("idle"));
                    if known.is_some() && !(forgets && may_have_ended) {
                        fail(format!("{id} was acknowledged, and then not found"));
                    }
                    if known.is_some() {
                        forgotten.entry(*id).or_insert(position);
                    }
                    continue;
                };
                if forgotten.get(id).is_some_and(|at| at < began) {
                    fail(format!("{id} was found again after it had been forgotten"));
                }
                if known.is_some_and(|known| progress(seen) < known) {
                    fail(format!("a read of {id} went back in time, to {} on attempt {}", seen.state, seen.attempts));
                }
                if seen.state == ApplicationState::Killed && !kills_sent.contains(id) {
                    fail(format!("{id} was killed by nobody"));
                }
                if seen.state.has_ended() && *ends.entry(*id).or_insert(seen) != seen {
                    fail(format!("{id} ended in two ways: {:?} and {seen:?}", ends[id]));
                }
                (*id, Some(&seen.name), progress(seen))
            }
            _ => continue,
        };
        peaks.entry(id).or_insert(Peaks(Vec::new())).note(position, reached);
        let Some(name) = name.filter(|name| crate::workload::is_own(name)) else { continue };
        if *name_of.entry(id).or_insert(name) != name {
            fail(format!("{id} was issued twice, to {} and to {name}", name_of[&id]));
        }
        if *id_of.entry(name).or_insert(id) != id && !forgets {
            fail(format!("the one submission {name} made both {} and {id}", id_of[name]));
        }
    }
    violations
}
