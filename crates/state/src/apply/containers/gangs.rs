//! Granting a gang whole, or giving it up.

use std::collections::BTreeMap;
use std::sync::Arc;

use hawser_model::{AskKey, AttemptId, Gang, Locality, NodeId, Resources};

use crate::apply::Step;
use crate::command::{Place, Spot};
use crate::{Event, Refusal};

impl Step<'_> {
    /// The spots are for the gang's containers in the order of their keys. If any is stale, none is granted. With no
    /// spots, its timeout has passed.
    pub(super) fn place_gang(&mut self, id: AttemptId, gang: Gang, spots: Vec<Spot>) -> Result<(), Refusal> {
        let application = self.cluster.attempt(id)?;
        let (attempt, index) = (&application.attempt, &self.cluster.index);
        let members = attempt.asks.members(&gang).flat_map(|(key, group)| (0..group.total.count).map(move |_| key));
        let members: Vec<Arc<AskKey>> = members.take(spots.len()).cloned().collect();
        let mut taken: BTreeMap<NodeId, Resources> = BTreeMap::new();
        let mut fits = |(key, spot): (&Arc<AskKey>, &Spot)| {
            let taken = taken.entry(spot.node).or_default();
            *taken = taken.plus(&key.shape.size);
            self.cluster.node(spot.node).is_some_and(|node| {
                taken.fits_in(&index.loads[spot.node.index()].free)
                    && spot.locality == Locality::Any
                    && node.spec.partition == key.shape.partition
                    && application.can_run_on(&node.spec)
                    && !attempt.blacklist.contains(&node.spec.name)
            })
        };
        let is_due = match spots.len() {
            0 => attempt.asks.gives_up_at(&gang).is_some_and(|at| at <= self.now),
            count => {
                application.is_admitted
                    && (attempt.asks.fewest(&gang)..=members.len().min(attempt.outbox.room_for_grants()))
                        .contains(&count)
                    && members.iter().zip(&spots).all(&mut fits)
            }
        };
        if !is_due {
            return Ok(());
        }
        let mut spots = spots.into_iter();
        for alike in members.chunk_by(Arc::ptr_eq) {
            let spots = spots.by_ref().take(alike.len()).collect();
            self.place_each(Place { attempt: id, key: Some(alike[0].clone()), spots })?;
        }
        let attempt = &mut self.edit(id.application).attempt;
        attempt.asks.drop_gang(&gang);
        if members.is_empty() {
            attempt.outbox.events.push_back(Event::Amended);
        }
        Ok(())
    }
}
