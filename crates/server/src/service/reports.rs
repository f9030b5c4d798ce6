//! What people are shown. Every read is linearizable.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use hawser_api::token::{self, NodeKey};
use hawser_model::{
    ApplicationId, ApplicationReport, ApplicationState, AttemptReport, ContainerReport, LogSource, NodeId, NodeName,
    NodeReport, NodeState, Principal, UnixMs, Why,
};
use hawser_scheduler::Conditions;
use hawser_state::{Application, Cluster, Refusal};

use super::access::Client;
use super::{Result, Service, hold};
use crate::leader::Leader;

/// A page of a list looks at this many applications, and ends sooner if their diagnostics come to `PAGE_BYTES`.
const PAGE: usize = 500;
const PAGE_BYTES: usize = 1 << 20;
const LOG_STAND_INS: usize = 3;

#[derive(Default)]
pub struct Query {
    /// With its attempts, too.
    pub with_containers: bool,
    pub with_log_sources: bool,
    pub unless: Option<Unless>,
}

/// What the caller already knows, and how long it will wait for something else.
pub struct Unless {
    pub state: ApplicationState,
    pub log_sources: Option<u32>,
    pub wait: Duration,
}

pub struct Answer {
    pub report: ApplicationReport,
    pub why: Option<Why>,
    pub attempts: Vec<AttemptReport>,
    pub containers: Vec<ContainerReport>,
    pub log_sources: Vec<LogSource>,
    /// Running nodes, which can read the logs that others have collected.
    pub log_stand_ins: Vec<LogSource>,
    /// Whether the caller may read its logs.
    pub is_owner: bool,
    /// The sealed credential of an unmanaged master, for its owner.
    pub master_credential: Option<Vec<u8>>,
}

impl Service {
    pub async fn get(&self, caller: &Principal, id: ApplicationId, query: Query) -> Result<Answer> {
        let (client, leader) = self.reader(caller).await?;
        let wants_stand_ins = query.with_log_sources && query.unless.is_none();
        if let Some(Unless { state, log_sources, wait }) = query.unless {
            let is_same = |it: &Application| {
                it.state() == state && log_sources.is_none_or(|known| known as usize == it.nodes.len())
            };
            // Whatever is applied later is committed too, so the confirmation above still covers it.
            hold(&leader, id, wait, || !self.cluster().application(id).is_some_and(is_same)).await?;
        }
        let cluster = self.cluster();
        let (live, report) = (cluster.application(id), self.stored_report(&cluster, id)?);
        let is_owner = client.owns(&report);

        let (mut attempts, mut containers) = match live {
            _ if !query.with_containers => Default::default(),
            Some(live) => (live.attempt_reports(), cluster.container_reports(live)),
            None => self.machine.archive.runs(id)?,
        };
        // Diagnostics quote a job's output, which is as private as its logs.
        if !is_owner {
            attempts.iter_mut().for_each(|attempt| attempt.diagnostics.clear());
            containers.iter_mut().filter_map(|it| it.exit.as_mut()).for_each(|exit| exit.diagnostics = Arc::default());
        }
        let mut log_sources = Vec::new();
        if query.with_log_sources {
            client.check_owns(&report)?;
            let nodes = live.map_or_else(|| self.machine.archive.nodes(id), |live| Ok(cluster.node_names(live)))?;
            log_sources.extend(nodes.into_iter().filter_map(|node| log_source(&cluster, id, node)));
        }
        let log_stand_ins = if wants_stand_ins { log_stand_ins(&leader, &cluster, id) } else { Vec::new() };
        let master_credential = live.filter(|it| is_owner && report.is_unmanaged && it.ending.is_none()).map(|it| {
            let master = Principal::Master { attempt: it.attempt.id, generation: it.attempt.renewal.generation };
            token::seal_credential(&cluster.facts().identity.key, &master)
        });
        let (report, why) = self.as_shown(&leader, &cluster, &client, report);
        Ok(Answer { report, why, attempts, containers, log_sources, log_stand_ins, is_owner, master_credential })
    }

    /// One page, and the id after which the next begins. `wanted` is also told whether the caller owns the application.
    pub async fn list(
        &self,
        caller: &Principal,
        include_ended: bool,
        wanted: impl Fn(&ApplicationReport, bool) -> bool,
        after: Option<ApplicationId>,
    ) -> Result<(Vec<ApplicationReport>, Option<ApplicationId>)> {
        let (client, leader) = self.reader(caller).await?;
        let cluster = self.cluster();
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let live = cluster.facts().applications.range(range).map(|(&id, _)| id).take(PAGE + 1);
        let archived = cluster.index().archived.range(range).copied().take(if include_ended { PAGE + 1 } else { 0 });
        let mut ids: Vec<_> = live.chain(archived).collect();
        ids.sort();
        let (mut page, mut bytes) = (Vec::new(), 0);
        for (seen, &id) in ids.iter().enumerate() {
            if seen == PAGE || bytes > PAGE_BYTES {
                return Ok((page, Some(ids[seen - 1])));
            }
            let report = self.stored_report(&cluster, id)?;
            bytes += report.diagnostics.len();
            if wanted(&report, client.owns(&report)) {
                page.push(self.as_shown(&leader, &cluster, &client, report).0);
            }
        }
        Ok((page, None))
    }

    pub async fn list_nodes(&self, caller: &Principal) -> Result<Vec<NodeReport>> {
        let (_, leader) = self.reader(caller).await?;
        let cluster = self.cluster();
        let liveness = leader.liveness.lock();
        let report = |&id: &NodeId| cluster.node_report(id, liveness.silent().contains(&id));
        Ok(cluster.index().node_ids.values().filter_map(report).collect())
    }

    /// Something that every client may know, read from the state.
    pub async fn read<T>(&self, caller: &Principal, look: impl FnOnce(&Cluster) -> T) -> Result<T> {
        self.reader(caller).await?;
        Ok(look(&self.cluster()))
    }

    pub(super) fn stored_report(&self, cluster: &Cluster, id: ApplicationId) -> Result<ApplicationReport> {
        if let Some(application) = cluster.application(id) {
            return Ok(application.report());
        }
        let archived = cluster.index().archived.contains(&id).then(|| self.machine.archive.report(id));
        Ok(archived.transpose()?.flatten().ok_or(Refusal::UnknownApplication(id))?)
    }

    /// Adds what only the leader knows, and takes away what the client may not see.
    fn as_shown(
        &self,
        leader: &Leader,
        cluster: &Cluster,
        client: &Client,
        mut report: ApplicationReport,
    ) -> (ApplicationReport, Option<Why>) {
        if !client.owns(&report) {
            report.diagnostics.clear();
        }
        let Ok(application) = cluster.live(report.id) else { return (report, None) };
        let (liveness, now) = (leader.liveness.lock(), UnixMs(self.host.unix_ms()));
        let why = leader.scheduler.lock().explain(cluster, application, Conditions { now, silent: liveness.silent() });
        report.progress_permille = liveness.progress_permille(application.attempt.id).unwrap_or(0);
        report.usage = application.meter.read(now);
        if let Some(Why { summary, .. }) = &why {
            let gap = if report.diagnostics.is_empty() { "" } else { "\n" };
            (report.diagnostics, report.waiting_on) =
                (format!("{}{gap}waiting on: {summary}", report.diagnostics), summary.clone());
        }
        (report, why)
    }
}

/// A stock NodeManager has no service for logs that our clients could call.
fn log_source(cluster: &Cluster, application: ApplicationId, node: NodeName) -> Option<LogSource> {
    let address = cluster.node_named(&node).filter(|(_, it)| it.spec.stock.is_none())?.1.spec.address.clone();
    let ticket = NodeKey::derive(&cluster.facts().identity.key, &node).seal_ticket(application).into();
    Some(LogSource { node, address, ticket })
}

fn log_stand_ins(leader: &Leader, cluster: &Cluster, application: ApplicationId) -> Vec<LogSource> {
    let liveness = leader.liveness.lock();
    let is_up = |id: NodeId| {
        !liveness.silent().contains(&id) && cluster.node(id).is_some_and(|node| node.state == NodeState::Running)
    };
    let up = cluster.index().node_ids.iter().filter(|&(_, &id)| is_up(id));
    up.filter_map(|(name, _)| log_source(cluster, application, name.clone())).take(LOG_STAND_INS).collect()
}
