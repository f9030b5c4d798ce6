//! The state as named sections of chunks, made and read one chunk at a time.

use std::sync::Arc;

use hawser_model::{Endings, Invalid, QueuePath, UnixMs};
use hawser_state::{Application, Asks, Container, Facts, ServiceRecord};
use prost::Message;

use crate::convert::missing;
use crate::stored::application_part::Kind;
use crate::{Convert, stored};

const CLUSTER: &str = "cluster";
const NODES: &str = "nodes";
const RESERVED: &str = "reserved";
const ARCHIVE: &str = "archive";
const LEFTOVERS: &str = "leftovers";
const SERVICES: &str = "services";
const APPLICATIONS: &str = "applications";
/// A chunk ends with the message that takes it past this.
const CHUNK_BYTES: usize = 256 << 10;

/// The name of a section, and one chunk of it.
pub type Chunk = (&'static str, Vec<u8>);

pub fn encode(facts: Facts) -> impl Iterator<Item = Chunk> + Send {
    let cluster = stored::Cluster {
        identity: facts.identity.to_wire(),
        queues: facts.queues.to_wire(),
        former_queues: facts.former_queues.to_wire(),
        queues_version: facts.queues_version,
        service_ledger: facts.service_ledger.to_wire(),
        administration: facts.administration.to_wire(),
        next_application: facts.next_application,
        next_serial: facts.next_serial.0,
        time: facts.time.to_wire(),
        endings: Vec::from_iter(
            facts
                .endings
                .iter()
                .map(|(queue, it)| stored::QueueEndings { queue: queue.to_wire(), endings: it.to_wire() }),
        ),
    };
    let reserved =
        facts.reserved.into_iter().map(|(id, user)| stored::Reservation { id: id.to_wire(), user: user.to_wire() });
    std::iter::once((CLUSTER, cluster.encode_to_vec()))
        .chain(section(NODES, facts.nodes.into_iter().map(|node| -> stored::Node { node.to_wire() })))
        .chain(section(RESERVED, reserved))
        .chain(section(ARCHIVE, facts.archive.into_iter().map(|it| -> stored::Archived { it.to_wire() })))
        .chain(section(LEFTOVERS, facts.leftovers.into_iter().map(|it| -> stored::Leftover { it.to_wire() })))
        .chain(section(SERVICES, facts.services.into_iter().map(|(_, it)| -> stored::ServiceRecord { it.to_wire() })))
        .chain(section(APPLICATIONS, facts.applications.into_iter().flat_map(|(_, application)| parts(&application))))
}

fn section(name: &'static str, mut messages: impl Iterator<Item = impl Message>) -> impl Iterator<Item = Chunk> {
    std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(message) = messages.next()
        {
            message.encode_length_delimited(&mut chunk).expect("a vector grows as needed");
        }
        (!chunk.is_empty()).then_some((name, chunk))
    })
}

fn parts(application: &Application) -> impl Iterator<Item = stored::ApplicationPart> + use<> {
    let groups = application.attempt.asks.groups().map(|(key, group)| {
        let rows = Asks::rows_of(key, group).map(|ask| ask.to_wire()).collect();
        Kind::Asks(stored::AskGroup { rows, since: group.since.0 })
    });
    std::iter::once(Kind::Application(application.to_wire()))
        .chain(groups.collect::<Vec<_>>())
        .chain(application.containers.clone().into_iter().map(|(_, container)| Kind::Container(container.to_wire())))
        .chain(application.attempt.outbox.events.clone().into_iter().map(|event| Kind::Event(event.to_wire())))
        .map(|kind| stored::ApplicationPart { kind: Some(kind) })
}

#[derive(Default)]
pub struct Decoder {
    facts: Option<Facts>,
    /// The one whose parts are being read.
    application: Option<Application>,
}

fn undecodable(error: prost::DecodeError) -> Invalid {
    Invalid(error.to_string())
}

fn each<M: Message + Default>(mut chunk: &[u8], mut take: impl FnMut(M) -> Result<(), Invalid>) -> Result<(), Invalid> {
    while !chunk.is_empty() {
        take(M::decode_length_delimited(&mut chunk).map_err(undecodable)?)?;
    }
    Ok(())
}

impl Decoder {
    pub fn read(&mut self, section: &str, chunk: &[u8]) -> Result<(), Invalid> {
        let Some(facts) = &mut self.facts else {
            let cluster = (section == CLUSTER).then(|| stored::Cluster::decode(chunk));
            let cluster = cluster.ok_or_else(|| missing("first section"))?.map_err(undecodable)?;
            let endings = cluster
                .endings
                .into_iter()
                .map(|it| Ok((it.queue.parse::<QueuePath>()?, Endings::from_wire(it.endings)?)));
            self.facts = Some(Facts {
                endings: endings.collect::<Result<_, Invalid>>()?,
                former_queues: Convert::from_wire(cluster.former_queues)?,
                queues_version: cluster.queues_version,
                administration: Convert::from_wire(cluster.administration)?,
                service_ledger: Convert::from_wire(cluster.service_ledger.unwrap_or_default())?,
                next_application: cluster.next_application,
                next_serial: Convert::from_wire(cluster.next_serial)?,
                time: Convert::from_wire(cluster.time)?,
                ..Facts::new(Convert::from_wire(cluster.identity)?, Convert::from_wire(cluster.queues)?)
            });
            return Ok(());
        };
        match section {
            NODES => each(chunk, |node: stored::Node| Convert::from_wire(node).map(|node| facts.nodes.push_back(node))),
            ARCHIVE => each(chunk, |it: stored::Archived| Convert::from_wire(it).map(|it| facts.archive.push_back(it))),
            RESERVED => each(chunk, |it: stored::Reservation| {
                facts.reserved.insert(Convert::from_wire(it.id)?, it.user.parse()?);
                Ok(())
            }),
            LEFTOVERS => {
                each(chunk, |it: stored::Leftover| Convert::from_wire(it).map(|it| _ = facts.leftovers.insert(it)))
            }
            SERVICES => each(chunk, |it: stored::ServiceRecord| {
                ServiceRecord::from_wire(it).map(|it| _ = facts.services.insert(it.spec.name.clone(), Arc::new(it)))
            }),
            APPLICATIONS => each(chunk, |part| read_part(facts, &mut self.application, part)),
            other => Err(Invalid(format!("the snapshot has a section {other:?} that this version does not know"))),
        }
    }

    pub fn finish(self) -> Result<Facts, Invalid> {
        let mut facts = self.facts.ok_or_else(|| missing("first section"))?;
        facts.applications.extend(self.application.map(|last| (last.id, Arc::new(last))));
        Ok(facts)
    }
}

fn read_part(
    facts: &mut Facts,
    current: &mut Option<Application>,
    part: stored::ApplicationPart,
) -> Result<(), Invalid> {
    match (part.kind.ok_or_else(|| missing("part"))?, &mut *current) {
        (Kind::Application(next), _) => {
            let whole = current.replace(Convert::from_wire(next)?);
            facts.applications.extend(whole.map(|whole| (whole.id, Arc::new(whole))));
        }
        (Kind::Container(container), Some(application)) => {
            let mut container = Container::from_wire(container)?;
            // Containers of one ask shared their key when they were granted, and should not cost more after a restart.
            if let Some((_, last)) =
                application.containers.get_max().filter(|(_, it)| it.grant.key == container.grant.key)
            {
                container.grant.key = last.grant.key.clone();
            }
            application.containers.insert(container.grant.id, container);
        }
        (Kind::Event(event), Some(application)) => {
            application.attempt.outbox.events.push_back(Convert::from_wire(event)?)
        }
        (Kind::Asks(group), Some(application)) => {
            application.attempt.asks.set(Vec::from_wire(group.rows)?, UnixMs(group.since))
        }
        (_, None) => return Err(missing("application")),
    }
    Ok(())
}
