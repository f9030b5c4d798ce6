//! Queues, whose parts travel as the keys and texts of their file.

use hawser_model::{Endings, Invalid, QueueReport, QueueSpec, QueueTree, Rule, Scheduling, Settings, Why};

use super::{Convert, by, message, mirror};
use crate::pb;

fn read<T: Settings>(wire: pb::Settings) -> Result<T, Invalid> {
    let mut settings = T::default();
    wire.entries.iter().try_for_each(|(key, text)| settings.set(key, text)).map(|()| settings)
}

macro_rules! settings {
    ($($type:ty),+) => {$(
        message!($type, pb::Settings, |it| pb::Settings { entries: it.entries().into_iter().collect() }, |wire| read(wire)?);
    )+};
}
settings!(Scheduling, QueueSpec, Rule);

message!(
    QueueTree,
    pb::QueueTree,
    |tree| pb::QueueTree {
        scheduling: tree.scheduling.to_wire(),
        queues: tree.queues().iter().map(Convert::to_wire).collect(),
        templates: tree.templates().iter().map(Convert::to_wire).collect(),
        rules: tree.rules().iter().map(Convert::to_wire).collect(),
    },
    |wire| Self::new(
        read(wire.scheduling.unwrap_or_default())?,
        Convert::from_wire(wire.queues)?,
        Convert::from_wire(wire.templates)?,
        Convert::from_wire(wire.rules)?
    )?
);

by!(std::collections::BTreeMap<String, u64>, std::collections::BTreeMap<String, u64>, |it| it.clone(), |wire| wire);

mirror! { pb:
    Endings { finished, failed, killed }
    QueueReport {
        path, guarantee, maximum, used, pending, reserved, containers, pending_containers, reserved_containers,
        accepted_applications, running_applications, endings, users
    }
    Why {
        reason, summary, advice, pending, shape, since, queue, queue_used, queue_maximum, rejected, nearest, nearest_free,
        expected_at
    }
}
