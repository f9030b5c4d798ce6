//! The state, as a snapshot stores it.

use hawser_state::*;

use super::{Convert, by, message, mirror, missing, variants};
use crate::stored;
use crate::stored::event::{Kind, Mark, NodeChanged, Resized};

by!([u8; 32], Vec<u8>, |key| key.to_vec(), |key| key.try_into().map_err(|_| missing("key"))?);

variants! { stored:
    Stage { Waiting, Starting, Registered }
    StopReason { Released, NeverLaunched, AttemptFailed, ApplicationEnded, Preempted, Drained }
    ResizeFault { UnknownContainer, WrongVersion, OutOfRange }
}

mirror! { stored:
    Identity { cluster, timestamp, epoch, key }
    SigningKey { lasting, passing }
    Archived { id, user, key }
    Ending { state, status, at }
    Outbox { start; events }
    Leftover { node, application }
    FormerAttempt { report, counts }
    Meter { total, rate, since }
    Renewal { generation, at, event }
    ResizeRefusal { resize, fault, version }
    Attempt {
        id, stage, master, avoid, endpoint, next_container, sequence, blacklist, outbox, started_at, registered_at,
        renewal; asks
    }
    Application {
        id, user, queue, submission, submitted_at, attempt, failures, ending, diagnostics, checkpoint, used,
        recently_ended, ended_containers, nodes, priority, deadline, parent, launched_at, former_attempts, meter,
        is_admitted, consumed;
        containers
    }
}

message!(
    Node,
    stored::Node,
    |node| stored::Node {
        own: node.own.to_wire(),
        store: node.store,
        incarnation: node.incarnation.0,
        is_lost: node.is_lost,
        shrunk: node.shrunk,
        is_unreconciled: node.is_unreconciled,
        overrides: node.overrides.to_wire(),
        drain: node.drain.to_wire(),
    },
    |wire| Self {
        is_lost: wire.is_lost,
        shrunk: wire.shrunk,
        is_unreconciled: wire.is_unreconciled,
        overrides: Convert::from_wire(wire.overrides)?,
        drain: Convert::from_wire(wire.drain)?,
        ..Self::new(Convert::from_wire(wire.own)?, wire.store, Convert::from_wire(wire.incarnation)?)
    }
    .settled()
);

message!(
    Container,
    stored::Container,
    |container| stored::Container {
        grant: container.grant.to_wire(),
        started: container.phase.has_started(),
        stopping: match container.phase {
            Phase::Stopping { reason, .. } => Some(reason.to_wire()),
            Phase::Granted | Phase::Running => None,
        },
        wanted_size: container.wanted_size.as_deref().map(Convert::to_wire),
        warned_at: container.warned_at.to_wire(),
    },
    |wire| Self {
        grant: Convert::from_wire(wire.grant)?,
        phase: match (wire.stopping, wire.started) {
            (Some(reason), started) => Phase::Stopping { reason: Convert::from_wire(reason)?, started },
            (None, true) => Phase::Running,
            (None, false) => Phase::Granted,
        },
        wanted_size: wire.wanted_size.map(Convert::from_wire).transpose()?.map(Box::new),
        warned_at: Convert::from_wire(wire.warned_at)?,
    }
);

message!(
    Event,
    stored::Event,
    |event| stored::Event {
        kind: Some(match event {
            Self::Granted(grant) => Kind::Granted(grant.to_wire()),
            Self::Completed(completion) => Kind::Completed(completion.to_wire()),
            Self::NodeChanged(node, state) => Kind::NodeChanged(NodeChanged { node: node.0, state: state.to_wire() }),
            Self::Resized { grant, grew } => Kind::Resized(Resized { grant: grant.to_wire(), grew: *grew }),
            Self::ResizeRefused(refusal) => Kind::ResizeRefused(ResizeRefusal::to_wire(refusal)),
            Self::Warned(id) => Kind::Warned(id.to_wire()),
            Self::Amended => Kind::Amended(Mark {}),
            Self::TokenRenewed => Kind::TokenRenewed(Mark {}),
        })
    },
    |wire| match wire.kind.ok_or_else(|| missing("event"))? {
        Kind::Granted(grant) => Self::Granted(Convert::from_wire(grant)?),
        Kind::Completed(completion) => Self::Completed(Convert::from_wire(completion)?),
        Kind::NodeChanged(it) => Self::NodeChanged(Convert::from_wire(it.node)?, Convert::from_wire(it.state)?),
        Kind::Resized(it) => Self::Resized { grant: Convert::from_wire(it.grant)?, grew: it.grew },
        Kind::ResizeRefused(refusal) => Self::ResizeRefused(Box::new(Convert::from_wire(refusal)?)),
        Kind::Warned(id) => Self::Warned(Convert::from_wire(id)?),
        Kind::Amended(Mark {}) => Self::Amended,
        Kind::TokenRenewed(Mark {}) => Self::TokenRenewed,
    }
);
