//! What administrators decide.

use std::sync::Arc;

use hawser_model::*;
use hawser_state::Administration;
use hawser_state::command::Audited;

use super::{Convert, by, message, mirror, missing};
use crate::pb::node_edit::{self, Kind, Mark};
use crate::{pb, stored};

mirror! { pb:
    Drain { deadline, reason, is_by_lists, is_over }
    Overrides { sets_label, label, memory_mb, vcores }
    HostLists { include, exclude }
    AuditEntry { at, user, what }
    Peer { store, name, address }
    MemberChange { by, joiner, leaver }
}

mirror! { stored:
    Departure { server, cause, at }
    Administration { level, hosts, labels, member_change, member_changes, undone, departures, audit }
}

message!(
    NodeEdit,
    pb::NodeEdit,
    |edit| pb::NodeEdit {
        kind: Some(match edit {
            Self::Drain { within, reason } => {
                Kind::Drain(node_edit::Drain { within: within.to_wire(), reason: reason.clone() })
            }
            Self::Resume => Kind::Resume(Mark {}),
            Self::Override(overrides) => Kind::Overrides(overrides.to_wire()),
            Self::Reset => Kind::Reset(Mark {}),
        })
    },
    |wire| match wire.kind.ok_or_else(|| missing("edit"))? {
        Kind::Drain(it) => Self::Drain { within: Convert::from_wire(it.within)?, reason: it.reason },
        Kind::Resume(Mark {}) => Self::Resume,
        Kind::Overrides(overrides) => Self::Override(Convert::from_wire(overrides)?),
        Kind::Reset(Mark {}) => Self::Reset,
    }
);

by!(
    Audited,
    Box<stored::Audited>,
    |it| Box::new(stored::Audited {
        user: it.user.to_wire(),
        what: it.what.clone(),
        command: it.command.as_ref().map(|command| Box::new(command.to_wire())),
    }),
    |wire| Self {
        user: wire.user.parse()?,
        what: wire.what,
        command: wire.command.map(|command| Arc::from_wire(*command)).transpose()?,
    }
);
