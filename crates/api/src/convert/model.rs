//! The model's types.

use hawser_model::*;

use super::{Convert, by, message, mirror, missing, oneof, variants};
use crate::{pb, stored};

macro_rules! numbers {
    ($($type:ident($inner:ty)),+) => {$(by!($type, $inner, |number| number.0, |number| Self(number));)+};
}

macro_rules! names {
    ($($type:ident),+) => {$(by!($type, String, |name| name.as_str().to_owned(), |name| name.parse()?);)+};
}

numbers!(NodeId(u32), Incarnation(u64), GrantSerial(u64), Cursor(u64), UnixMs(u64), ExitCode(i32));
names!(User, NodeName, Rack, Partition, QueuePath);

variants! { pb:
    Locality { Node, Rack, Any }
    Program { Named, Hawser }
    ApplicationState { Accepted, Running, Finished, Failed, Killed }
    FinalStatus { Undefined, Succeeded, Failed, Killed, Ended }
    ContainerState { Allocated, Running, Stopping, Complete }
    NodeState { Running, Lost }
}

mirror! { pb:
    ApplicationId { cluster_timestamp, number }
    AttemptId { application, number }
    Shape { size, partition }
    AskKey { priority, request_id, shape }
    Ask { key, place, count, relax_locality }
    Change { sequence, asks, releases, blacklist_additions, blacklist_removals, checkpoint }
    Exit { code, diagnostics }
    LaunchSpec { program, arguments, environment, files }
    MasterSpec { shape, launch, max_attempts, keep_containers }
    Submission { id, key, name, kind, queue, priority, tags, master, needs }
    MasterEndpoint { host, port, tracking_url }
    ApplicationReport {
        id, name, kind, user, queue, priority, tags, state, final_status, attempts, diagnostics, submitted_at, ended_at,
        endpoint, progress_permille, used, pending_containers, live_containers, ended_containers, waiting_on
    }
    ApplicationFilter { include_ended, user, queue, tag }
    ContainerReport { id, node, request_id, size, state, exit }
    LogSource { node, address, ticket }
    NodeSpec { name, address, rack, partition, capacity }
    NodeReport { spec, state, silent, used, containers }
    Container { id, key, locality, node, address, token }
    Finished { id, key, node, exit }
    NodeChange { node, state }
    Delivery { events, cursor, headroom, running_nodes, blacklist_bars_all }
    Registration { attempt, cursor, backlog_end, sequence, containers, checkpoint }
}

mirror! { stored:
    QueueSpec { path, max_applications, master_share_percent, max_container, locality_delay }
    QueueTree { leaves }
    Grant { id, key, locality, node, incarnation, serial }
    Completion { id, key, node, exit }
}

oneof!(Event, pb::Event, pb::event::Kind { Granted, Completed, NodeChanged });

message!(ClusterId, pb::ClusterId, |id| pb::ClusterId { high: (id.0 >> 64) as u64, low: id.0 as u64 }, |id| {
    Self(u128::from(id.high) << 64 | u128::from(id.low))
});

message!(
    ContainerId,
    pb::ContainerId,
    |id| pb::ContainerId {
        cluster_timestamp: id.application().cluster_timestamp,
        application: id.application().number,
        attempt: id.attempt.number,
        number: id.number,
    },
    |id| {
        let application = ApplicationId { cluster_timestamp: id.cluster_timestamp, number: id.application };
        Self { attempt: AttemptId { application, number: id.attempt }, number: id.number }
    }
);

message!(
    Resources,
    pb::Resources,
    |amount| pb::Resources {
        memory_mb: amount.memory_mb,
        vcores: amount.vcores,
        named: amount.named().map(|(name, amount)| (name.to_owned(), amount)).collect(),
    },
    |wire| wire
        .named
        .iter()
        .fold(Self::new(wire.memory_mb, wire.vcores), |all, (name, &amount)| all.with(name, amount))
);

by!(
    Place,
    Option<pb::Place>,
    |place| match place {
        Self::Any => None,
        Self::Rack(rack) => Some(pb::Place { place: Some(pb::place::Place::Rack(rack.to_wire())) }),
        Self::Node(node) => Some(pb::Place { place: Some(pb::place::Place::Node(node.to_wire())) }),
    },
    |wire| match wire.and_then(|wire| wire.place) {
        None => Self::Any,
        Some(pb::place::Place::Rack(rack)) => Self::Rack(rack.parse()?),
        Some(pb::place::Place::Node(node)) => Self::Node(node.parse()?),
    }
);

message!(
    LocalFile,
    pb::LocalFile,
    |file| {
        use pb::local_file::{Path, Source};
        let source = match &file.source {
            FileSource::Inline(content) => Source::Inline(content.to_wire()),
            FileSource::Folder => Source::Folder(pb::local_file::Folder {}),
            FileSource::Path { path, modified } => Source::Path(Path { path: path.clone(), modified_ms: modified.0 }),
        };
        pb::LocalFile { name: file.name.clone(), source: Some(source) }
    },
    |file| {
        use pb::local_file::{Path, Source};
        let source = match file.source.ok_or_else(|| missing("file's source"))? {
            Source::Inline(content) => FileSource::Inline(content.into()),
            Source::Folder(_) => FileSource::Folder,
            Source::Path(Path { path, modified_ms }) => FileSource::Path { path, modified: UnixMs(modified_ms) },
        };
        Self { name: file.name, source }
    }
);

message!(
    Principal,
    pb::Credential,
    |principal| {
        use pb::credential::{Holder, Node, Person};
        let holder = match principal {
            Self::Person { user, is_admin } => Holder::Person(Person { user: user.to_wire(), is_admin: *is_admin }),
            Self::Master(attempt) => Holder::Master(attempt.to_wire()),
            Self::Node => Holder::Node(Node {}),
        };
        pb::Credential { holder: Some(holder) }
    },
    |credential| match credential.holder.ok_or_else(|| missing("holder"))? {
        pb::credential::Holder::Person(person) =>
            Self::Person { user: person.user.parse()?, is_admin: person.is_admin },
        pb::credential::Holder::Master(attempt) => Self::Master(Convert::from_wire(attempt)?),
        pb::credential::Holder::Node(_) => Self::Node,
    }
);
