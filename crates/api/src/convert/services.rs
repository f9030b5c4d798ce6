//! Services.

use std::collections::BTreeMap;

use hawser_model::service::*;
use hawser_state::command::{ChangeService, Publish};
use hawser_state::{ServiceLedger, ServiceRecord};

use super::{Convert, by, message, mirror, missing, variants};
use crate::pb::service_change::{Kind, Mark, Scale};
use crate::{pb, stored};

by!(ServiceName, String, |name| name.to_string(), |name| name.parse()?);
by!(ComponentName, String, |name| name.to_string(), |name| name.parse()?);
by!(BTreeMap<String, u32>, BTreeMap<String, u32>, |ports| ports.clone(), |ports| ports);

variants! { pb:
    Restart { Always, OnFailure, Never }
    InstanceState { Waiting, Placed, Unready, Ready, Stopping, Done, Failed }
    ServiceState { Changing, Ready, Stalled, Paused, Stopped }
}

mirror! { pb:
    ServiceSpec { name, queue, priority, components }
    Component { name, count, recipe, restart, backoff, max_backoff, after, max_unavailable }
    Recipe { shape, launch, templates, ports, max_per_node, max_per_rack, readiness }
    Port { name, number }
    Readiness { port, path, interval, settle, within }
    InstanceName { component, index }
    Instance { name, state, container, node, host, ports, revision, peers, is_proven, starts, failures, last_failure }
    Standing { version, state, remark }
    Publication { sequence, changed, removed, standing }
    Brief { version, spec, former, instances, home, draining }
    ComponentReport { name, count, ready }
    ServiceReport { name, user, queue, version, changed_at, state, remark, application, live_containers, components,
        instances }
}

mirror! { stored:
    ChangeService { by, owner, name, change, seen, key, queue }
    Publish { attempt, publication }
    ServiceLedger { latest, last_deletion, keys }
    ServiceRecord { user, spec, former, version, changed_at, is_paused, application, publisher, sequence, standing,
        instances }
}

by!(
    imbl::OrdMap<InstanceName, Instance>,
    Vec<pb::Instance>,
    |all| all.values().map(|it| it.to_wire()).collect(),
    |wire| Vec::<Instance>::from_wire(wire)?.into_iter().map(|it| (it.name.clone(), it)).collect()
);

message!(
    ServiceChange,
    pb::ServiceChange,
    |change| pb::ServiceChange {
        kind: Some(match change {
            Self::Apply(spec) => Kind::Apply(spec.to_wire()),
            Self::Scale(component, count) => Kind::Scale(Scale { component: component.to_wire(), count: *count }),
            Self::Pause => Kind::Pause(Mark {}),
            Self::Resume => Kind::Resume(Mark {}),
            Self::Delete => Kind::Delete(Mark {}),
        })
    },
    |wire| match wire.kind.ok_or_else(|| missing("change"))? {
        Kind::Apply(spec) => Self::Apply(Convert::from_wire(spec)?),
        Kind::Scale(Scale { component, count }) => Self::Scale(component.parse()?, count),
        Kind::Pause(Mark {}) => Self::Pause,
        Kind::Resume(Mark {}) => Self::Resume,
        Kind::Delete(Mark {}) => Self::Delete,
    }
);
