//! Asks every server how it stands. It needs no quorum.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use futures_util::future::join_all;
use hawser_api::pb::directory_client::DirectoryClient;
use hawser_api::{Convert, pb};
use hawser_host::root_cause;
use hawser_model::ClusterId;
use tonic::Status;

use crate::{Client, Error, Result};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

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
    pub term: Option<u64>,
    pub applied_index: Option<u64>,
    pub snapshot_index: Option<u64>,
    pub version: Option<String>,
    /// Why it is unreachable.
    pub error: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ClusterStatus {
    pub cluster: ClusterId,
    /// The server that says that it leads in the latest term, if a quorum is up with it.
    pub leader: Option<String>,
    pub term: u64,
    /// In order of name.
    pub servers: Vec<ServerStatus>,
    /// Where Hadoop's clients may call them.
    pub hadoop_addresses: Vec<String>,
}

type Answers = BTreeMap<String, std::result::Result<pb::ServerReport, Status>>;

impl Client {
    /// Fails only if no server answers.
    pub async fn status(&self) -> Result<ClusterStatus> {
        let mut answers = Answers::new();
        self.inspect(self.connection.servers(), &mut answers).await;
        let reports = answers.values().flatten();
        let Some(newest) = reports.max_by_key(|it| (it.view.as_ref().map(|view| view.term), it.applied_index)).cloned()
        else {
            let refusal = answers.values().find_map(|answer| Error::refusal(answer.as_ref().err()?));
            let answers =
                answers.into_iter().filter_map(|(address, answer)| Some((address, root_cause(&answer.err()?))));
            return Err(refusal.unwrap_or_else(|| Error::Unavailable { sent: false, answers: answers.collect() }));
        };
        let pb::View { term, members, .. } = newest.view.unwrap_or_default();
        self.inspect(members.iter().map(|member| member.address.clone()).collect(), &mut answers).await;

        let answered = |member: &pb::Member| answers[&member.address].as_ref();
        let voters = members.iter().filter(|member| member.votes);
        let has_quorum = voters.clone().filter(|member| answered(member).is_ok()).count() * 2 > voters.count();
        let servers: Vec<_> =
            members.iter().map(|member| describe(member, answered(member), term, has_quorum)).collect();
        let leader = servers.iter().find(|server| server.role == Role::Leader).map(|server| server.name.clone());
        let hadoop_addresses = answers.into_values().flatten().flat_map(|report| report.hadoop_addresses).collect();
        Ok(ClusterStatus { cluster: Convert::from_wire(newest.cluster)?, leader, term, servers, hadoop_addresses })
    }

    /// Asks those that have not been asked.
    async fn inspect(&self, mut addresses: Vec<String>, answers: &mut Answers) {
        addresses.retain(|address| !answers.contains_key(address));
        let ask = async |address: String| {
            let mut directory = DirectoryClient::new(self.connection.channel(&address));
            let answer = tokio::time::timeout(ANSWER_TIMEOUT, directory.inspect(pb::InspectRequest {})).await;
            (address, answer.unwrap_or_else(|_| Err(Status::unavailable("no answer"))).map(tonic::Response::into_inner))
        };
        answers.extend(join_all(addresses.into_iter().map(ask)).await);
    }
}

fn describe(
    member: &pb::Member,
    answer: std::result::Result<&pb::ServerReport, &Status>,
    term: u64,
    has_quorum: bool,
) -> ServerStatus {
    let (report, view) = (answer.ok(), answer.ok().and_then(|report| report.view.as_ref()));
    let role = match view {
        None => Role::Unreachable,
        Some(view) if has_quorum && view.term >= term && view.leader.as_ref() == Some(member) => Role::Leader,
        Some(_) if member.votes => Role::Follower,
        Some(_) => Role::Learner,
    };
    ServerStatus {
        name: member.name.clone(),
        address: member.address.clone(),
        role,
        term: view.map(|view| view.term),
        applied_index: report.map(|report| report.applied_index),
        snapshot_index: report.map(|report| report.snapshot_index),
        version: report.map(|report| report.version.clone()),
        error: answer.err().map(|status| root_cause(status)),
    }
}
