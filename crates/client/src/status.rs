//! Asks every server how it stands. It needs no quorum.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use hawser_api::pb::directory_client::DirectoryClient;
use hawser_api::{Convert, pb};
use hawser_host::root_cause;
use hawser_model::{ClusterId, MemberChange};
use tokio::time::Instant;
use tonic::Status;

use crate::{Client, Error, Result};

/// A status may take two rounds of asking.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Learner,
    Unreachable,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug)]
pub struct ServerStatus {
    pub name: String,
    pub address: String,
    pub role: Role,
    pub votes: bool,
    /// What it says of itself, or why it is unreachable.
    pub own: std::result::Result<OwnView, String>,
}

#[derive(Clone, Debug)]
pub struct OwnView {
    pub term: u64,
    pub leader: Option<String>,
    pub applied_index: u64,
    pub snapshot_index: u64,
    /// How many entries it has applied fewer than the furthest server.
    pub lag: u64,
    /// Since it heard from its leader, or as a leader from its quorum.
    pub last_contact: Option<Duration>,
    pub version: String,
    pub level: u32,
    pub disk: Option<pb::Disk>,
    /// By how much its clock is at least ahead of the caller's, or behind.
    pub clock_offset_ms: i64,
    pub backs_up: bool,
    pub backup_failure: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ClusterStatus {
    pub cluster: ClusterId,
    /// The server that says that it leads in the latest term, if a quorum is up with it.
    pub leader: Option<String>,
    pub term: u64,
    /// How many more voters may fail. `None` if too few answer for a quorum.
    pub tolerates: Option<usize>,
    /// The level of commands in use.
    pub level: u32,
    pub change: Option<MemberChange>,
    /// In order of name.
    pub servers: Vec<ServerStatus>,
    /// Where Hadoop's clients may call them.
    pub hadoop_addresses: Vec<String>,
}

/// Each with its clock's offset.
type Answers = BTreeMap<String, std::result::Result<(pb::ServerReport, i64), Status>>;

impl Client {
    /// Fails only if no server answers.
    pub async fn status(&self) -> Result<ClusterStatus> {
        let mut answers = Answers::new();
        self.inspect(self.connection.servers(), &mut answers).await;
        let newest = |answers: &Answers| {
            let reports = answers.values().flatten().map(|(report, _)| report);
            reports.max_by_key(|it| (it.view.as_ref().map(|view| (view.epoch, view.term)), it.applied_index)).cloned()
        };
        let Some(first) = newest(&answers) else {
            let refusal = answers.values().find_map(|answer| Error::refusal(answer.as_ref().err()?));
            let answers =
                answers.into_iter().filter_map(|(address, answer)| Some((address, root_cause(&answer.err()?))));
            return Err(refusal.unwrap_or_else(|| Error::Unavailable { sent: false, answers: answers.collect() }));
        };
        let view = first.view.clone().unwrap_or_default();
        self.inspect(view.members.iter().map(|member| member.address.clone()).collect(), &mut answers).await;
        let furthest = newest(&answers).map_or(0, |it| it.applied_index);

        let mut servers = Vec::from_iter(view.members.iter().map(|it| describe(it, &answers, view.term, furthest)));
        let voters = servers.iter().filter(|server| server.votes);
        let tolerates = voters.clone().filter(|it| it.own.is_ok()).count().checked_sub(voters.count() / 2 + 1);
        let leader = servers.iter_mut().find(|server| server.role == Role::Leader).and_then(|leader| {
            leader.role = if tolerates.is_some() { Role::Leader } else { Role::Follower };
            tolerates.map(|_| leader.name.clone())
        });
        self.connection.remember(&view);
        Ok(ClusterStatus {
            cluster: Convert::from_wire(first.cluster)?,
            leader,
            term: view.term,
            tolerates,
            level: first.level_in_use,
            change: Convert::from_wire(first.change)?,
            servers,
            hadoop_addresses: answers.into_values().flatten().flat_map(|(report, _)| report.hadoop_addresses).collect(),
        })
    }

    /// Asks those that have not been asked.
    async fn inspect(&self, mut addresses: Vec<String>, answers: &mut Answers) {
        addresses.retain(|address| !answers.contains_key(address));
        let ask = async |address: String| {
            let mut directory = DirectoryClient::new(self.connection.channel(&address));
            let (asked_at, since) = (self.connection.host().unix_ms() as i64, Instant::now());
            let answer = tokio::time::timeout(ANSWER_TIMEOUT, directory.inspect(pb::InspectRequest {})).await;
            let answer = answer.unwrap_or_else(|_| Err(Status::unavailable("no answer"))).map(|answer| {
                let ahead = (answer.get_ref().time_ms as i64).saturating_sub(asked_at);
                (answer.into_inner(), ahead - ahead.clamp(0, since.elapsed().as_millis() as i64 + 1))
            });
            (address, answer)
        };
        answers.extend(join_all(addresses.into_iter().map(ask)).await);
    }
}

fn describe(member: &pb::Member, answers: &Answers, term: u64, furthest: u64) -> ServerStatus {
    let own = match &answers[&member.address] {
        Err(status) => Err(root_cause(status)),
        Ok((report, _)) if report.store != member.store => Err("another server has its address".into()),
        Ok((report, clock_offset_ms)) => Ok(OwnView {
            term: report.view.as_ref().map_or(0, |view| view.term),
            leader: report.view.as_ref().and_then(|view| Some(view.leader.as_ref()?.name.clone())),
            applied_index: report.applied_index,
            snapshot_index: report.snapshot_index,
            lag: furthest.saturating_sub(report.applied_index),
            last_contact: report.last_contact_ms.map(Duration::from_millis),
            version: report.version.clone(),
            level: report.level,
            disk: report.disk,
            clock_offset_ms: *clock_offset_ms,
            backs_up: report.backs_up,
            backup_failure: report.backup_failure.clone(),
        }),
    };
    let leads = |report: &pb::ServerReport| {
        report
            .view
            .as_ref()
            .is_some_and(|it| it.term >= term && it.leader.as_ref().is_some_and(|it| it.store == member.store))
    };
    let role = match &answers[&member.address] {
        _ if own.is_err() => Role::Unreachable,
        Ok((report, _)) if leads(report) => Role::Leader,
        _ if member.votes => Role::Follower,
        _ => Role::Learner,
    };
    ServerStatus { name: member.name.clone(), address: member.address.clone(), role, votes: member.votes, own }
}
