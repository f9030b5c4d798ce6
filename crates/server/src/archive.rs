//! Finished applications, which are kept on disk and not in memory.

use std::io;

use hawser_api::{Convert, pb, stored};
use hawser_model::{ApplicationId, ApplicationReport, AttemptReport, ContainerReport, NodeName};
use hawser_raft::{Change, History};
use hawser_state::{Effect, Record};
use prost::Message;

/// The state says which applications are here. One that it does not list may be left over, and is never read.
#[derive(Clone)]
pub(crate) struct Archive(pub History);

#[derive(Clone, Copy)]
enum Part {
    Report = b'r' as isize,
    Detail = b'd' as isize,
}

fn key(part: Part, id: ApplicationId) -> Vec<u8> {
    [&[part as u8][..], &id.cluster_timestamp.to_be_bytes(), &id.number.to_be_bytes()].concat()
}

impl Archive {
    pub fn record(&self, effects: &[Effect]) -> io::Result<()> {
        let changes = Vec::from_iter(effects.iter().filter_map(|effect| match effect {
            Effect::Archive(record) => Some(Self::put(record)),
            Effect::Forget(id) => Some(Self::remove(*id)),
            Effect::Order(..) | Effect::Dismiss(_) | Effect::Changed(_) | Effect::Examine(_) => None,
        }));
        if changes.is_empty() { Ok(()) } else { self.0.write(changes.into_iter().flatten()) }
    }

    pub fn export(&self, id: ApplicationId) -> io::Result<Option<stored::BackupRecord>> {
        let parts = self.0.get(&key(Part::Report, id))?.zip(self.0.get(&key(Part::Detail, id))?);
        Ok(parts.map(|(report, detail)| stored::BackupRecord {
            id: id.to_wire(),
            report: report.into(),
            detail: detail.into(),
        }))
    }

    pub fn import(&self, stored::BackupRecord { id, report, detail }: stored::BackupRecord) -> io::Result<()> {
        let id = ApplicationId::from_wire(id).map_err(io::Error::other)?;
        self.0.write(
            [(Part::Report, report), (Part::Detail, detail)].map(|(part, it)| Change::Put(key(part, id), it.into())),
        )
    }

    fn put(record: &Record) -> [Change; 2] {
        let id = record.report.id;
        let report: pb::ApplicationReport = record.report.to_wire();
        let detail = stored::ArchivedDetail {
            containers: record.containers.to_wire(),
            nodes: record.nodes.to_wire(),
            attempts: record.attempts.to_wire(),
        };
        [
            Change::Put(key(Part::Report, id), report.encode_to_vec().into()),
            Change::Put(key(Part::Detail, id), detail.encode_to_vec().into()),
        ]
    }

    fn remove(id: ApplicationId) -> [Change; 2] {
        [Part::Report, Part::Detail].map(|part| Change::Remove(key(part, id)))
    }

    pub fn report(&self, id: ApplicationId) -> io::Result<Option<ApplicationReport>> {
        let Some(bytes) = self.0.get(&key(Part::Report, id))? else { return Ok(None) };
        Convert::from_wire(pb::ApplicationReport::decode(bytes)?).map(Some).map_err(io::Error::other)
    }

    fn detail(&self, id: ApplicationId) -> io::Result<stored::ArchivedDetail> {
        Ok(stored::ArchivedDetail::decode(self.0.get(&key(Part::Detail, id))?.unwrap_or_default())?)
    }

    pub fn runs(&self, id: ApplicationId) -> io::Result<(Vec<AttemptReport>, Vec<ContainerReport>)> {
        let detail = self.detail(id)?;
        let attempts = Convert::from_wire(detail.attempts).map_err(io::Error::other)?;
        Ok((attempts, Convert::from_wire(detail.containers).map_err(io::Error::other)?))
    }

    pub fn nodes(&self, id: ApplicationId) -> io::Result<Vec<NodeName>> {
        Convert::from_wire(self.detail(id)?.nodes).map_err(io::Error::other)
    }
}
