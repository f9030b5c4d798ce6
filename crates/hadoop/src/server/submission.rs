//! YARN's submission context, as a submission.

use std::time::Duration;

use hawser_hadoop_wire::{Class, Exception, pb};
use hawser_model::{MasterSpec, QueuePath, Shape, Submission};

use super::asks::{ANY, partition, size};
use crate::not_supported;

/// YARN's default.
const USUAL_ATTEMPTS: u32 = 2;
/// YARN cuts a longer type short, and clients then search by what is left.
const KIND_CHARACTERS: usize = 20;

pub(super) fn submission(context: pb::Submission) -> Result<Submission, Exception> {
    if context.reservation.is_some() {
        return Err(not_supported("submitting to a reservation"));
    }
    let positive = |number: i64| u64::try_from(number).ok().filter(|number| *number > 0);
    let master = match context.is_unmanaged {
        true => None,
        false => Some(MasterSpec {
            shape: master_shape(&context)?,
            launch: context
                .launch
                .clone()
                .ok_or_else(|| Class::Yarn.with("the master has no launch context"))?
                .into_spec(true)?,
            max_attempts: positive(context.max_attempts.into()).map_or(USUAL_ATTEMPTS, |it| it as u32),
            keep_containers: context.keep_containers,
            failure_window: positive(context.failure_window_ms).map(Duration::from_millis),
        }),
    };
    // In milliseconds it must still be a number of 64 bits.
    let lifetime = context.lifetimes.first().and_then(|it| positive(it.seconds)).map(|it| it.min(u64::MAX >> 12));
    Ok(Submission {
        id: Some(context.id.into()),
        key: None,
        kind: context.kind.chars().take(KIND_CHARACTERS).collect(),
        queue: match context.queue.trim() {
            "" => QueuePath::default(),
            queue => queue.parse()?,
        },
        priority: context.priority.value,
        master,
        needs: None,
        needs_at_once: 0,
        needs_terms: None,
        uploads: Default::default(),
        lifetime: lifetime.map(Duration::from_secs),
        is_hadoop: true,
        default_partition: partition(context.label())?,
        tags: context.tags.into_iter().filter(|tag| !tag.is_empty()).collect(),
        name: context.name,
    })
}

/// Nodes and racks that a master would like are passed over. It cannot insist on them.
fn master_shape(context: &pb::Submission) -> Result<Shape, Exception> {
    let ask = context.master_asks.iter().find(|ask| ask.place == ANY);
    if ask.is_some_and(|ask| !ask.relax_locality) {
        return Err(not_supported("tying a master to nodes or racks, other than by a label,"));
    }
    let asked = ask.map(|ask| &ask.size).or(context.size.as_ref());
    Ok(Shape {
        size: size(asked.ok_or_else(|| Class::InvalidResource.with("the master has no size"))?)?,
        partition: partition(ask.and_then(|ask| ask.label.as_deref()).unwrap_or(context.label()))?,
    })
}
