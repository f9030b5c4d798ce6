//! The model's types.

use std::collections::BTreeSet;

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
    Scope { Node, Rack }
    Unpack { Never, Archive, Pattern }
    Visibility { Public, Private, Application }
    Signal { Quit, Terminate, Kill, Hangup, Interrupt, User1, User2 }
    AttemptState { Scheduled, Launched, Running, Finished, Failed, Killed }
    ApplicationState { Accepted, Running, Finished, Failed, Killed }
    FinalStatus { Undefined, Succeeded, Failed, Killed, Ended }
    ContainerState { Allocated, Running, Stopping, Complete }
    NodeState { Running, Lost, Unhealthy, Decommissioning, Decommissioned, New }
}

mirror! { pb:
    ApplicationId { cluster_timestamp, number }
    AttemptId { application, number }
    Shape { size, partition }
    AskKey { priority, request_id, shape, terms }
    Terms { gang, tags, constraints, time_limit }
    Gang { id, minimum, timeout }
    Together { scope, tag }
    TagCount { scope, tag, of_anyone, least, most }
    AttributeTest { name, values, is_negated }
    Ask { key, place, count, relax_locality }
    Change { sequence, asks, releases, blacklist_additions, blacklist_removals, checkpoint }
    Exit { code, diagnostics, peak }
    Consumption { cpu_ms, peak_memory_mb }
    Consumed { containers, cpu_ms, peak_memory_mb, most_memory_mb, asked_memory_mb, asked_cpu_ms }
    HadoopLaunch { credentials, service_data, retry, view_acl, modify_acl, master }
    MasterAccess { token, delegate, servers, submitted_at }
    Retry { codes, limit, pause, window }
    Url { scheme, user_info, host, port, path, query }
    SharedFile { url, size, modified, unpack, pattern, visibility }
    MasterSpec { shape, launch, max_attempts, keep_containers, failure_window }
    Submission { id, key, name, kind, queue, priority, tags, master, needs, lifetime, is_hadoop, default_partition,
        uploads, needs_at_once, needs_terms }
    Upload { digest, bytes }
    OwnedUpload { owner, upload }
    Usage { memory_mb_ms, vcore_ms }
    AttemptReport { id, state, master, endpoint, diagnostics, started_at, ended_at }
    NodeManager { web_port }
    MasterEndpoint { host, port, tracking_url }
    ApplicationReport {
        id, name, kind, user, queue, priority, tags, state, final_status, attempts, diagnostics, submitted_at, ended_at,
        endpoint, progress_permille, used, pending_containers, live_containers, ended_containers, waiting_on,
        launched_at, deadline, parent, is_unmanaged, has_master_container, master_partition, default_partition, usage,
        consumed
    }
    ApplicationFilter { include_ended, user, queue, tag }
    ContainerReport { id, node, request_id, priority, granted_at, size, state, exit }
    LogSource { node, address, ticket }
    NodeSpec { name, address, rack, partition, capacity, stock, version, executor, problem, attributes }
    NodeReport { spec, state, silent, used, containers, drain, readers }
    Container { id, key, locality, node, address, token }
    Finished { id, key, node, exit }
    NodeChange { node, state }
    Delivery { events, cursor, headroom, running_nodes, blacklist_bars_all, waiting_gangs }
    Registration { attempt, cursor, backlog_end, sequence, containers, checkpoint }
}

oneof!(Constraint, pb::Constraint, pb::constraint::Kind { Together, Count, Attribute });
by!(BTreeSet<u64>, pb::WaitingGangs, |ids| pb::WaitingGangs { ids: ids.to_wire() }, |wire| Self::from_iter(wire.ids));

mirror! { stored:
    Grant { id, key, locality, node, incarnation, serial, at, version }
    Resize { container, version, size, grows }
    Completion { id, key, node, exit }
}

oneof!(Event, pb::Event, pb::event::Kind { Granted, Completed, NodeChanged, Warned });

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
        use pb::local_file::Source;
        let source = match &file.source {
            FileSource::Inline(content) => Source::Inline(content.to_wire()),
            FileSource::Folder => Source::Folder(pb::local_file::Folder {}),
            FileSource::Shared(shared) => Source::Shared(SharedFile::to_wire(shared)),
        };
        pb::LocalFile { name: file.name.clone(), source: Some(source) }
    },
    |file| {
        use pb::local_file::Source;
        let source = match file.source.ok_or_else(|| missing("file's source"))? {
            Source::Inline(content) => FileSource::Inline(content.into()),
            Source::Folder(_) => FileSource::Folder,
            Source::Shared(shared) => FileSource::Shared(Box::new(Convert::from_wire(shared)?)),
        };
        Self { name: file.name, source }
    }
);

message!(
    LaunchSpec,
    pb::LaunchSpec,
    |launch| pb::LaunchSpec {
        program: match launch.program {
            Program::Named => pb::Program::Named,
            Program::Hawser => pb::Program::Hawser,
            Program::Hadoop(_) => pb::Program::Hadoop,
        }
        .into(),
        arguments: launch.arguments.to_wire(),
        environment: launch.environment.clone(),
        files: launch.files.to_wire(),
        hadoop: launch.hadoop().map(Convert::to_wire),
    },
    |wire| Self {
        program: match wire.program() {
            pb::Program::Named => Program::Named,
            pb::Program::Hawser => Program::Hawser,
            pb::Program::Hadoop => Program::Hadoop(Box::new(Convert::from_wire(wire.hadoop)?)),
            pb::Program::Unspecified => return Err(missing("Program")),
        },
        arguments: Convert::from_wire(wire.arguments)?,
        environment: wire.environment,
        files: Convert::from_wire(wire.files)?,
    }
);

message!(
    Principal,
    pb::Credential,
    |principal| {
        use pb::credential::{Holder, Node, Person};
        let (holder, generation) = match principal {
            Self::Person { user, is_admin } => {
                (Holder::Person(Person { user: user.to_wire(), is_admin: *is_admin }), 0)
            }
            Self::Master { attempt, generation } => (Holder::Master(attempt.to_wire()), *generation),
            Self::Delegate(application) => (Holder::Delegate(application.to_wire()), 0),
            Self::Node => (Holder::Node(Node {}), 0),
            Self::Download(upload) => (Holder::Download(upload.to_wire()), 0),
        };
        pb::Credential { holder: Some(holder), generation }
    },
    |credential| {
        use pb::credential::Holder;
        match credential.holder.ok_or_else(|| missing("holder"))? {
            Holder::Person(person) => Self::Person { user: person.user.parse()?, is_admin: person.is_admin },
            Holder::Master(it) => Self::Master { attempt: Convert::from_wire(it)?, generation: credential.generation },
            Holder::Delegate(application) => Self::Delegate(Convert::from_wire(application)?),
            Holder::Node(_) => Self::Node,
            Holder::Download(upload) => Self::Download(Convert::from_wire(upload)?),
        }
    }
);
