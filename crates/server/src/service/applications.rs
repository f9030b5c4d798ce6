//! What people do: submit, look, list and kill.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use hawser_api::token::{self, NodeKey};
use hawser_model::{
    ApplicationFilter, ApplicationId, ApplicationReport, ApplicationState, AttemptId, ContainerReport, LogSource,
    NodeId, NodeName, NodeReport, Principal, Submission, UnixMs, User,
};
use hawser_scheduler::{Conditions, explain};
use hawser_state::command::{Kill, Reserve, Submit};
use hawser_state::{Application, Cluster, Refusal, Reply};

use super::{Error, Result, Service, hold};
use crate::leader::Leader;

/// A page of a list looks at this many applications, and ends sooner if their diagnostics come to `PAGE_BYTES`.
const PAGE: usize = 500;
const PAGE_BYTES: usize = 1 << 20;

pub(crate) struct Query {
    pub id: ApplicationId,
    pub with_containers: bool,
    pub with_log_sources: bool,
    pub unless: Option<Unless>,
}

/// What the caller already knows, and how long it will wait for something else.
pub(crate) struct Unless {
    pub state: ApplicationState,
    pub log_sources: Option<u32>,
    pub wait: Duration,
}

pub(crate) struct Answer {
    pub report: ApplicationReport,
    pub containers: Vec<ContainerReport>,
    pub log_sources: Vec<LogSource>,
}

fn person(caller: &Principal) -> Result<&User> {
    match caller {
        Principal::Person { user, .. } => Ok(user),
        Principal::Master(_) | Principal::Node => Err(Error::Forbidden("this call needs a person's token".into())),
    }
}

fn check_owns(caller: &Principal, report: &ApplicationReport) -> Result<()> {
    match caller {
        Principal::Person { user, is_admin } if *is_admin || *user == report.user => Ok(()),
        _ => Err(Error::Forbidden(format!("only {} or an administrator may do this to {}", report.user, report.id))),
    }
}

fn application_of(reply: Reply) -> ApplicationId {
    match reply {
        Reply::Application(id) => id,
        Reply::Done | Reply::Joined(_) => unreachable!("reserving and submitting both give an id"),
    }
}

impl Service {
    pub async fn reserve(&self, caller: &Principal) -> Result<ApplicationId> {
        self.commit(Reserve { user: person(caller)?.clone() }).await.map(application_of)
    }

    /// Also gives the token of an unmanaged master.
    pub async fn submit(&self, caller: &Principal, submission: Submission) -> Result<(ApplicationId, Option<String>)> {
        let user = person(caller)?.clone();
        submission.validate()?;
        let id = application_of(self.commit(Submit { user, submission: Arc::new(submission) }).await?);
        let cluster = self.machine.cluster();
        let is_unmanaged = cluster.application(id).is_some_and(|application| application.submission.master.is_none());
        let master = Principal::Master(AttemptId { application: id, number: 1 });
        Ok((id, is_unmanaged.then(|| token::issue(&cluster.facts().identity.key, &master))))
    }

    pub async fn kill(&self, caller: &Principal, id: ApplicationId) -> Result<()> {
        let user = person(caller)?;
        let leader = self.confirmed_leader().await?;
        check_owns(caller, &self.report(&leader, &self.machine.cluster(), id)?)?;
        self.commit(Kill { application: id, diagnostics: format!("killed by {user}") }).await.map(drop)
    }

    pub async fn get(&self, caller: &Principal, query: Query) -> Result<Answer> {
        let id = query.id;
        person(caller)?;
        let leader = self.confirmed_leader().await?;
        if let Some(Unless { state, log_sources, wait }) = query.unless {
            let is_same = |it: &Application| {
                it.state() == state && log_sources.is_none_or(|known| known as usize == it.nodes.len())
            };
            // Whatever is applied later is committed too, so the confirmation above still covers it.
            hold(&leader, id, wait, || !self.machine.cluster().application(id).is_some_and(is_same)).await?;
        }
        let cluster = self.machine.cluster();
        let report = self.report(&leader, &cluster, id)?;
        if query.with_log_sources {
            check_owns(caller, &report)?;
        }
        let (mut containers, mut nodes) = match cluster.application(id) {
            _ if !query.with_containers && !query.with_log_sources => Default::default(),
            Some(live) if query.with_containers => (cluster.container_reports(live), cluster.node_names(live)),
            Some(live) => (Vec::new(), cluster.node_names(live)),
            None => self.machine.archive.detail(id)?,
        };
        containers.retain(|_| query.with_containers);
        nodes.retain(|_| query.with_log_sources);
        // A container's diagnostics quote its output, which is as private as its logs.
        if check_owns(caller, &report).is_err() {
            containers.iter_mut().filter_map(|it| it.exit.as_mut()).for_each(|exit| exit.diagnostics = Arc::default());
        }
        let log_sources = nodes.into_iter().filter_map(|node| log_source(&cluster, id, node)).collect();
        Ok(Answer { report: as_seen_by(caller, report), containers, log_sources })
    }

    /// One page, and the id after which the next begins.
    pub async fn list(
        &self,
        caller: &Principal,
        filter: &ApplicationFilter,
        after: Option<ApplicationId>,
    ) -> Result<(Vec<ApplicationReport>, Option<ApplicationId>)> {
        person(caller)?;
        let leader = self.confirmed_leader().await?;
        let cluster = self.machine.cluster();
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let live = cluster.facts().applications.range(range).map(|(&id, _)| id).take(PAGE + 1);
        let archived =
            cluster.index().archived.range(range).copied().take(if filter.include_ended { PAGE + 1 } else { 0 });
        let mut ids: Vec<_> = live.chain(archived).collect();
        ids.sort();
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (seen, &id) in ids.iter().enumerate() {
            if seen == PAGE || bytes > PAGE_BYTES {
                return Ok((page, Some(ids[seen - 1])));
            }
            let report = self.report(&leader, &cluster, id)?;
            bytes += report.diagnostics.len();
            page.extend(filter.matches(&report).then(|| as_seen_by(caller, report)));
        }
        Ok((page, None))
    }

    pub async fn list_nodes(&self, caller: &Principal) -> Result<Vec<NodeReport>> {
        person(caller)?;
        let leader = self.confirmed_leader().await?;
        let cluster = self.machine.cluster();
        let liveness = leader.liveness.lock();
        let report = |&id: &NodeId| {
            let (node, load) = (cluster.node(id)?, &cluster.index().loads[id.index()]);
            Some(NodeReport {
                spec: node.spec.clone(),
                state: node.state,
                silent: liveness.silent().contains(&id),
                used: load.used.clone(),
                containers: load.containers.len() as u64,
            })
        };
        Ok(cluster.index().node_ids.values().filter_map(report).collect())
    }

    fn report(&self, leader: &Leader, cluster: &Cluster, id: ApplicationId) -> Result<ApplicationReport> {
        let Some(application) = cluster.application(id) else {
            let archived = cluster.index().archived.contains(&id).then(|| self.machine.archive.report(id));
            return Ok(archived.transpose()?.flatten().ok_or(Refusal::UnknownApplication(id))?);
        };
        let mut report = application.report();
        if application.ending.is_none() {
            let liveness = leader.liveness.lock();
            let conditions = Conditions { now: UnixMs(self.host.unix_ms()), silent: liveness.silent() };
            report.waiting_on =
                explain(cluster, application, conditions).map(|wait| wait.to_string()).unwrap_or_default();
            report.progress_permille = liveness.progress_permille(application.attempt.id).unwrap_or(0);
        }
        Ok(report)
    }
}

/// Diagnostics quote a job's output, so other people are not shown them.
fn as_seen_by(caller: &Principal, mut report: ApplicationReport) -> ApplicationReport {
    if check_owns(caller, &report).is_err() {
        report.diagnostics.clear();
    }
    report
}

fn log_source(cluster: &Cluster, application: ApplicationId, node: NodeName) -> Option<LogSource> {
    let address = cluster.node_named(&node)?.1.spec.address.clone();
    let ticket = NodeKey::derive(&cluster.facts().identity.key, &node).seal_ticket(application).into();
    Some(LogSource { node, address, ticket })
}
