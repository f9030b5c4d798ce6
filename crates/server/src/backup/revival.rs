//! Making a cluster of one server from a backup, or from a survivor's own folder.

use std::io;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use hawser_config::ServerConfig;
use hawser_host::Host;
use hawser_model::{ContainerId, UnixMs, User};
use hawser_raft::{History, Member, Prober, Remains, Seat, Standing};
use hawser_state::{Cluster, Facts, Revival};

use super::{Backup, format};
use crate::JoinKey;
use crate::archive::Archive;
use crate::folder::{self, Folder};
use crate::machine::{Machine, checkpoint_of};
use crate::peers::remark;

/// A longer one would mean that the clock has been set back.
const LONGEST_WAIT: Duration = Duration::from_secs(ContainerId::EPOCH_STEP as u64 + 1);

fn refused(cause: String) -> io::Error {
    io::Error::new(io::ErrorKind::ResourceBusy, cause)
}

async fn refound(host: &Host, folder: &Folder, facts: Facts, member: Member, revival: Revival) -> io::Result<Facts> {
    let (mut cluster, mut effects) = (Cluster::new(facts), Vec::new());
    cluster.revive(UnixMs(host.unix_ms()), revival, &mut effects).map_err(io::Error::other)?;
    // Or the next restore could get the same epoch, and nodes would take its leader for a former one.
    let left = Duration::from_millis(cluster.end_of_epoch().0.saturating_sub(host.unix_ms()));
    tokio::time::sleep(left.min(LONGEST_WAIT)).await;
    Archive(History::new(folder.store.clone())).record(&effects)?;
    let members = [(folder.identity.server, member)].into();
    hawser_raft::found(folder.store.clone(), members, checkpoint_of(cluster.facts().clone())).await?;
    Ok(cluster.facts().clone())
}

/// The server's folder must be empty. Gives the backup, as it was taken.
pub async fn restore(
    host: &Host,
    file: &Path,
    config: &ServerConfig,
    member: Member,
    user: User,
    is_dry_run: bool,
) -> io::Result<Backup> {
    let (backup, data) = (super::verify(file)?, &config.data);
    let key = JoinKey::of_config(config).map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))?;
    if key.is_some_and(|key| key.cluster != backup.key.cluster) {
        let cluster = backup.key.cluster;
        return Err(refused(format!(
            "the backup is of cluster {cluster}, and the server's `join-key` is another's; remove that"
        )));
    }
    // A server that has only waited to be made a member holds nothing, and neither does a restore that was cut short.
    let mut folder = if folder::is_empty(data)? { None } else { Some(Folder::open(data)?) };
    if folder.as_ref().map(|it| hawser_raft::is_blank(&it.store)).transpose()? == Some(false) {
        let cause = "already holds a server's data, and a restore never overwrites that. Move it aside first";
        return Err(refused(format!("{} {cause}; or use `hawser recover`, which loses less", data.display())));
    }
    // They would take the restored server for their successor, and stop.
    let prober = Prober::new(host.clone(), backup.key.identity(host));
    let answers = join_all(backup.servers.iter().map(|address| prober.ask(address))).await;
    let has_data = |answer: &Result<Standing, _>| answer.as_ref().is_ok_and(|it| it.applied_index.is_some());
    if let Some((address, _)) = backup.servers.iter().zip(&answers).find(|(_, answer)| has_data(answer)) {
        return Err(refused(format!(
            "the server at {address} is running, and has the cluster's data. If this one has only lost its own, run \
             `hawser member replace`; if there is no quorum, `hawser recover` on that one. To go back to the backup all \
             the same, stop every server first"
        )));
    } else if is_dry_run {
        return Ok(backup);
    }
    drop(folder.take());
    let folder = Folder::make(data, backup.key.identity(host))?;
    let archive = Archive(History::new(folder.store.clone()));
    let facts = format::read(std::fs::File::open(file)?, |record| archive.import(record))?.facts;
    let taken_at =
        humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + std::time::Duration::from_millis(backup.taken_at.0));
    let what = format!("restore the backup of {taken_at} on {}", member.name);
    refound(host, &folder, facts, member, Revival { user, what, key: host.random(), starts_waiting: false }).await?;
    Ok(backup)
}

/// What a stopped server holds, and would be the whole cluster's if it were recovered.
pub struct Recovery {
    folder: Folder,
    pub remains: Remains,
    pub facts: Facts,
    /// Of its last command, unless that is in its snapshot.
    pub last_heard: Option<UnixMs>,
}

impl Recovery {
    /// Changes nothing. It is refused if the other servers that answer show a better way.
    pub async fn prepare(host: &Host, data: &Path) -> io::Result<Self> {
        let folder = Folder::open(data)?;
        let machine = Machine::without_history(host, History::new(folder.store.clone()));
        let remains =
            hawser_raft::replay(&folder.store, Some(&machine)).await.map_err(|it| folder::unusable(data, it))?;
        let facts = machine.cluster().facts().clone();
        let it = Self { folder, remains, last_heard: facts.time, facts };

        let (prober, others) = (Prober::new(host.clone(), it.folder.identity.clone()), Vec::from_iter(it.others()));
        let ask = || join_all(others.iter().map(|seat| prober.ask(&seat.member.address)));
        let mut answers = ask().await;
        if answers.iter().flatten().any(|it| it.has_leader) {
            // A server believes in its leader for a moment after the quorum has gone.
            tokio::time::sleep(hawser_raft::View::STALE_FOR).await;
            answers = ask().await;
        }
        let mut voters_up = usize::from(it.own().is_some_and(|seat| seat.votes));
        for (seat, standing) in others.into_iter().zip(answers).filter_map(|(seat, answer)| Some((seat, answer.ok()?)))
        {
            let name = &seat.member.name;
            if standing.has_leader || remark(&standing).epoch > it.facts.identity.epoch {
                return Err(refused(format!("{name} is serving the cluster, so there is nothing to recover")));
            } else if standing.last > it.remains.last {
                return Err(refused(format!(
                    "{name} answers, and has more of the log than this server; recover from that one"
                )));
            }
            voters_up += usize::from(seat.votes && standing.id == seat.id);
        }
        let voters = it.remains.seats.iter().filter(|seat| seat.votes).count();
        if voters_up * 2 > voters {
            return Err(refused(format!(
                "with this one, {voters_up} of {voters} servers are there, which is a quorum; start it"
            )));
        }
        Ok(it)
    }

    /// `None` if an earlier recovery was cut short.
    pub fn own(&self) -> Option<&Seat> {
        self.remains.seats.iter().find(|seat| seat.id == self.folder.identity.server)
    }

    /// Those that it bars.
    pub fn others(&self) -> impl Iterator<Item = &Seat> {
        self.remains.seats.iter().filter(|seat| seat.id != self.folder.identity.server)
    }

    pub async fn carry_out(mut self, host: &Host, member: Member, user: User) -> io::Result<()> {
        let barred = Vec::from_iter(self.others().map(|seat| seat.member.name.as_str())).join(", ");
        let what = format!("recover from {} at index {}, barring {barred}", member.name, self.remains.last.1);
        // First, so that if this is cut short the server is nobody's member, and it can be done again.
        self.folder.renumber(host)?;
        let machine = Machine::new(host, History::new(self.folder.store.clone()));
        hawser_raft::replay(&self.folder.store, Some(&machine)).await?;
        let revival = Revival { user, what, key: host.random(), starts_waiting: true };
        refound(host, &self.folder, self.facts, member, revival).await.map(drop)
    }
}
