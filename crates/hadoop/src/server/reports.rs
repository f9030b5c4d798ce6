//! The calls of ApplicationClientProtocol that show applications, attempts and containers.

use chrono::DateTime;
use hawser_api::token::NodeKey;
use hawser_hadoop_wire::pb::application_filter::Scope;
use hawser_hadoop_wire::pb::application_report::{Timeout, timeout::Time};
use hawser_hadoop_wire::pb::usage::Seconds;
use hawser_hadoop_wire::{Class, pb, tokens};
use hawser_model::{
    ApplicationId, ApplicationReport, ApplicationState, AttemptId, AttemptReport, ContainerId, ContainerReport,
    MasterEndpoint, Principal, QueuePath, Resources, UnixMs,
};
use hawser_server::service::{Answer, Error, Query};
use hawser_state::Refusal;

use super::Edge;
use super::failure::Result;
use super::signer::web_address;

pub(super) const TIME_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.3f%z";
/// YARN's word for what is not known yet. MapReduce waits for as long as it is a master's host.
const UNKNOWN: &str = "N/A";

/// YARN gives 0 for a time that has not come.
fn millis(time: impl Into<Option<UnixMs>>) -> i64 {
    time.into().map_or(0, |time| time.0 as i64)
}

/// Host, port and tracking URL.
fn whereabouts(endpoint: MasterEndpoint) -> (String, i32, String) {
    let url = match endpoint.tracking_url.trim() {
        "" => UNKNOWN.into(),
        url if url.contains("://") => url.into(),
        url => format!("http://{url}"),
    };
    if endpoint == MasterEndpoint::default() {
        (UNKNOWN.into(), -1, url)
    } else {
        (endpoint.host, endpoint.port as i32, url)
    }
}

fn timeout(report: &ApplicationReport, now: u64) -> Timeout {
    let at = report.deadline.and_then(|it| DateTime::from_timestamp_millis(it.0.try_into().ok()?));
    let (at, seconds_left) = match at {
        None => ("UNLIMITED".into(), -1),
        Some(at) if report.state.has_ended() => (at.format(TIME_FORMAT).to_string(), 0),
        Some(at) => (at.format(TIME_FORMAT).to_string(), (at.timestamp_millis() - now as i64).max(0) / 1000),
    };
    Timeout { time: Time { at, seconds_left, ..Default::default() }, ..Default::default() }
}

fn usage(report: &ApplicationReport, capacity: &Resources) -> pb::Usage {
    let [memory_seconds, vcore_seconds] =
        [report.usage.memory_mb_ms, report.usage.vcore_ms].map(|ms| (ms / 1000) as i64);
    let seconds = |amounts: [i64; 2]| {
        let named = [pb::Size::MEMORY, pb::Size::VCORES].into_iter().zip(amounts);
        named.map(|(resource, seconds)| Seconds { resource: resource.into(), seconds }).collect()
    };
    let percent = report.used.memory_mb as f32 * 100.0 / capacity.memory_mb.max(1) as f32;
    pb::Usage {
        containers: report.live_containers as i32 + i32::from(report.has_master_container),
        used: (&report.used).into(),
        needed: (&report.used).into(),
        memory_seconds,
        vcore_seconds,
        percent_of_queue: percent,
        percent_of_cluster: percent,
        seconds: seconds([memory_seconds, vcore_seconds]),
        preempted_seconds: seconds([0, 0]),
        ..Default::default()
    }
}

fn attempt_report(report: AttemptReport) -> pb::AttemptReport {
    let (host, port, url) = whereabouts(report.endpoint);
    pb::AttemptReport {
        id: report.id.into(),
        host,
        port,
        tracking_url: url.clone(),
        diagnostics: report.diagnostics,
        state: pb::attempt_report::State::from(report.state).into(),
        master: report.master.map(Into::into),
        original_tracking_url: url,
        started_at: millis(report.started_at),
        ended_at: millis(report.ended_at),
    }
}

/// Every part that is given must match, and any item of a list will do.
fn matches(filter: &pb::ApplicationFilter, report: &ApplicationReport) -> bool {
    fn any<T>(choices: &[T], matches: impl Fn(&T) -> bool) -> bool {
        choices.is_empty() || choices.iter().any(matches)
    }
    let within = |time: i64, from: Option<i64>, until: Option<i64>| {
        (from.unwrap_or(0)..=until.unwrap_or(i64::MAX)).contains(&time)
    };
    any(&filter.kinds, |kind| kind.eq_ignore_ascii_case(&report.kind))
        && any(&filter.states, |&state| state == i32::from(pb::ApplicationState::from(report.state)))
        && any(&filter.users, |user| user == report.user.as_str())
        && any(&filter.queues, |queue| queue.parse().is_ok_and(|queue: QueuePath| queue.names(&report.queue)))
        && any(&filter.tags, |tag| report.tags.contains(tag))
        && filter.name.as_ref().is_none_or(|name| *name == report.name)
        && within(millis(report.submitted_at), filter.started_from, filter.started_until)
        && within(millis(report.ended_at), filter.ended_from, filter.ended_until)
}

impl Edge<'_> {
    fn application_report(self, report: ApplicationReport) -> pb::ApplicationReport {
        let (cluster, now) = (self.service.cluster(), self.service.host.unix_ms());
        let (usage, timeouts) = (usage(&report, &cluster.index().capacity), vec![timeout(&report, now)]);
        let (host, port, url) = whereabouts(report.endpoint);
        pb::ApplicationReport {
            id: report.id.into(),
            user: report.user.to_string(),
            queue: report.queue.to_string(),
            name: report.name,
            host,
            port,
            state: pb::ApplicationState::from(report.state).into(),
            tracking_url: url.clone(),
            diagnostics: report.diagnostics,
            started_at: millis(report.submitted_at),
            ended_at: millis(report.ended_at),
            final_status: pb::FinalStatus::from(report.final_status).into(),
            usage,
            original_tracking_url: url,
            attempt: AttemptId { application: report.id, number: report.attempts }.into(),
            progress: report.progress_permille as f32 / 1000.0,
            kind: report.kind,
            tags: report.tags.into_iter().collect(),
            is_unmanaged: report.is_unmanaged,
            priority: report.priority.into(),
            label: report.default_partition.map_or("<Not set>".into(), |it| it.to_string()),
            master_label: (!report.is_unmanaged)
                .then(|| report.master_partition.map_or("<DEFAULT_PARTITION>".into(), |it| it.to_string())),
            timeouts,
            launched_at: millis(report.launched_at),
            submitted_at: millis(report.submitted_at),
            cluster: cluster.facts().identity.cluster.to_string(),
            ..Default::default()
        }
    }

    pub async fn application(self, request: pb::OfApplication) -> Result<pb::OneApplication> {
        let answer = self.service.get(self.caller, request.id.into(), Query::default()).await?;
        let mut report = self.application_report(answer.report);
        report.master_token =
            answer.master_credential.map(|sealed| tokens::master_token(&sealed, report.attempt.into(), 0));
        Ok(pb::OneApplication { report })
    }

    pub async fn applications(self, filter: pb::ApplicationFilter) -> Result<pb::Applications> {
        let ended = [ApplicationState::Finished, ApplicationState::Failed, ApplicationState::Killed];
        let include_ended = filter.states.is_empty()
            || ended.into_iter().any(|it| filter.states.contains(&pb::ApplicationState::from(it).into()));
        let wanted = |report: &ApplicationReport, is_owner: bool| {
            let is_in_scope = match (filter.scope(), self.caller) {
                (Scope::All, _) => true,
                (Scope::Own, Principal::Person { user, .. }) => *user == report.user,
                (Scope::Own | Scope::Viewable, _) => is_owner,
            };
            is_in_scope && matches(&filter, report)
        };
        let (limit, mut reports, mut after) =
            (filter.limit.map_or(usize::MAX, |it| it.max(0) as usize), Vec::new(), None);
        loop {
            let (page, last) = self.service.list(self.caller, include_ended, wanted, after).await?;
            reports.extend(page.into_iter().take(limit - reports.len()).map(|it| self.application_report(it)));
            after = last;
            if after.is_none() || reports.len() == limit {
                return Ok(pb::Applications { reports });
            }
        }
    }

    async fn details(self, id: ApplicationId) -> Result<Answer> {
        Ok(self.service.get(self.caller, id, Query { with_containers: true, ..Query::default() }).await?)
    }

    async fn details_of(self, attempt: AttemptId) -> Result<Answer> {
        let mut answer = self.details(attempt.application).await?;
        answer.attempts.retain(|it| it.id == attempt);
        if answer.attempts.is_empty() { Err(Error::from(Refusal::UnknownAttempt(attempt)).into()) } else { Ok(answer) }
    }

    pub async fn attempts(self, request: pb::OfApplication) -> Result<pb::Attempts> {
        Ok(pb::Attempts {
            reports: self.details(request.id.into()).await?.attempts.into_iter().map(attempt_report).collect(),
        })
    }

    pub async fn attempt(self, request: pb::OfAttempt) -> Result<pb::Attempts> {
        Ok(pb::Attempts {
            reports: self.details_of(request.id.into()).await?.attempts.into_iter().map(attempt_report).collect(),
        })
    }

    /// As in YARN, only live containers are shown, and all of them under the current attempt.
    pub async fn containers(self, request: pb::OfAttempt) -> Result<pb::Containers> {
        let answer = self.details_of(request.id.into()).await?;
        let is_current = answer.report.attempts == request.id.number as u32;
        Ok(self.live_containers(&answer, |_| is_current))
    }

    pub async fn container(self, request: pb::OfContainer) -> Result<pb::Containers> {
        let id = ContainerId::from(request.id);
        let found = self.live_containers(&self.details_of(id.attempt).await?, |it| it.id == id);
        if found.reports.is_empty() {
            Err(Class::ContainerNotFound.with(Refusal::UnknownContainer(id)).into())
        } else {
            Ok(found)
        }
    }

    fn live_containers(self, answer: &Answer, wanted: impl Fn(&ContainerReport) -> bool) -> pb::Containers {
        let cluster = self.service.cluster();
        let report = |it: &ContainerReport| {
            let node = &cluster.node_named(&it.node)?.1.spec;
            let mut web_url = format!("http://{}", web_address(node));
            let log_url = format!("{web_url}/node/containerlogs/{}/{}", it.id, answer.report.user);
            // `yarn logs` sends no credential, but builds on this URL.
            if answer.is_owner && node.stock.is_none() {
                let key = NodeKey::derive(&cluster.facts().identity.key, &node.name);
                web_url += &hawser_hadoop_wire::log_pages(&key.seal_ticket(answer.report.id));
            }
            Some(pb::ContainerReport {
                id: it.id.into(),
                size: (&it.size).into(),
                node: node.into(),
                priority: it.priority.into(),
                granted_at: millis(it.granted_at),
                log_url,
                state: pb::ContainerState::Running.into(),
                web_url,
                ..Default::default()
            })
        };
        pb::Containers {
            reports: answer.containers.iter().filter(|it| it.exit.is_none() && wanted(it)).filter_map(report).collect(),
        }
    }
}
