//! ApplicationMasterProtocol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hawser_api::token;
use hawser_hadoop_wire::pb::allocate_reply::{NotUpdated, Updated};
use hawser_hadoop_wire::pb::register_reply::Measure;
use hawser_hadoop_wire::{Class, pb, tokens};
use hawser_model::{Change, MasterEndpoint, NodeState, Principal};
use hawser_server::service::{Error, Exchange, Mail, Wait};
use hawser_state::{Event, Phase, Refusal, ResizeFault, ResizeRefusal, StopReason};

use super::cluster::{largest, node_report, resource_types};
use super::failure::{Result, when_over};
use super::signer::Signer;
use super::{Edge, asks, constraints};
use crate::not_supported;

fn update_kind(grows: bool) -> i32 {
    if grows { pb::UpdateKind::Grow } else { pb::UpdateKind::Shrink }.into()
}

/// The reasons are YARN's words, by which masters tell them apart.
fn not_updated(ResizeRefusal { resize, fault, version }: &ResizeRefusal) -> NotUpdated {
    let reason = match fault {
        ResizeFault::UnknownContainer => "INVALID_CONTAINER_ID",
        ResizeFault::WrongVersion => "INCORRECT_CONTAINER_VERSION_ERROR",
        ResizeFault::OutOfRange => "RESOURCE_OUTSIDE_ALLOWED_RANGE",
    };
    let update = pb::Update {
        version: resize.version as i32,
        container: resize.container.into(),
        kind: update_kind(resize.grows),
        size: Some((&resize.size).into()),
    };
    NotUpdated { reason: reason.into(), update, version: version.map_or(-1, |version| version as i32) }
}

/// As in YARN, every reply names all the containers that are about to be preempted.
fn preemption(Mail { cluster, application, .. }: Mail<'_>) -> Option<pb::allocate_reply::Preemption> {
    use pb::allocate_reply::preemption::{Contract, contract};
    let mut contract = Contract::default();
    for grant in cluster.warned_of(application.id).map(|container| &container.grant) {
        let (priority, size) = (grant.key.priority.into(), (&grant.key.shape.size).into());
        let ask = pb::Ask { priority, place: asks::ANY.into(), size, count: 1, ..Default::default() };
        contract.amounts.push(contract::Amount { ask });
        contract.containers.push(contract::Doomed { id: grant.id.into() });
    }
    (!contract.containers.is_empty()).then_some(pb::allocate_reply::Preemption { contract })
}

impl Edge<'_> {
    pub async fn register(self, request: pb::RegisterRequest) -> Result<pb::RegisterReply> {
        let rules = constraints::to_keep(request.constraints)?;
        // A master without a port says -1, which comes back as that.
        let endpoint =
            MasterEndpoint { host: request.host, port: request.port as u32, tracking_url: request.tracking_url };
        let welcome = |mail: Mail<'_>| {
            (self.welcome(mail), mail.application.checkpoint == rules, mail.application.attempt.registered_at)
        };
        let registered = self.service.register(self.caller, endpoint, true, welcome).await;
        let (reply, has_rules, cursor) = registered.map_err(when_over(Class::InvalidMasterRequest))?;
        if !has_rules {
            let change = Some(Change { sequence: cursor.0 + 1, checkpoint: Some(rules.into()), ..Change::default() });
            let wait = Wait::ForEvent(Duration::ZERO);
            let exchange = Exchange { cursor, change, resizes: Vec::new(), wait, progress_permille: 0 };
            self.service.allocate(self.caller, exchange, |_| ()).await?;
        }
        Ok(reply)
    }

    fn welcome(self, mail: Mail<'_>) -> pb::RegisterReply {
        let Mail { cluster, application, .. } = mail;
        let mut signer = Signer::new(self.service, cluster, application);
        // One that is being withdrawn runs on if it turns out to have started.
        let is_kept = |phase| !matches!(phase, Phase::Stopping { reason, .. } if reason != StopReason::NeverLaunched);
        let launch = application.submission.master.as_ref().and_then(|master| master.launch.hadoop());
        let counts_vcores = cluster.queues().scheduling.counts_vcores;
        pb::RegisterReply {
            largest: largest(cluster, cluster.queue_of(application)),
            acls: launch.map(pb::Acl::of).unwrap_or_default(),
            inherited: mail
                .inherited()
                .filter(|it| is_kept(it.phase))
                .filter_map(|it| signer.container(&it.grant))
                .collect(),
            queue: application.queue.to_string(),
            node_tokens: signer.node_tokens(),
            measures: [Measure::Memory]
                .into_iter()
                .chain(counts_vcores.then_some(Measure::Cpu))
                .map(i32::from)
                .collect(),
            resource_types: resource_types(cluster),
        }
    }

    pub async fn allocate(self, request: pb::AllocateRequest) -> Result<pb::AllocateReply> {
        match self.exchange(&request).await {
            // Its heartbeats may go on while it shuts down, and an exception would be taken for a failure.
            Err(Error::Refused(Refusal::ApplicationEnded(_))) if self.is_finishing()? => {
                Ok(pb::AllocateReply { id: request.reply_id, ..Default::default() })
            }
            result => result.map_err(when_over(Class::AttemptNotFound))?,
        }
    }

    /// Whether the caller has finished its application, and its own container has yet to end.
    fn is_finishing(self) -> Result<bool> {
        let is_live = matches!(self.caller, Principal::Master { attempt, .. } if self.service.cluster().application(attempt.application).is_some());
        Ok(is_live && self.service.has_finished(self.caller)?)
    }

    async fn exchange(self, request: &pb::AllocateRequest) -> std::result::Result<Result<pb::AllocateReply>, Error> {
        let (cursor, change) = (self.service)
            .consult(self.caller, |cluster, application| {
                let cursor = asks::cursor_of(request.reply_id, &application.attempt);
                (cursor, asks::change(cluster, application, request, cursor))
            })
            .await?;
        let change = match change {
            Ok(change) => change,
            Err(exception) => return Ok(Err(exception.into())),
        };
        if let Some(url) = request.tracking_url.as_ref().filter(|url| !url.is_empty()) {
            self.service.set_tracking_url(self.caller, url).await?;
        }
        let resizes = Vec::from_iter(request.updates.iter().filter_map(asks::resize));
        // Waiting for the plan saves the master a whole heartbeat. Any other wait would only keep it from asking.
        let wants_more = request.asks.iter().any(|ask| ask.count > 0)
            || !request.constrained_asks.is_empty()
            || resizes.iter().any(|resize| resize.grows);
        let wait = if wants_more { Wait::ForPlan } else { Wait::ForEvent(Duration::ZERO) };
        let exchange =
            Exchange { cursor, change, resizes, wait, progress_permille: (request.progress * 1000.0) as u32 };
        let mut reply = self.service.allocate(self.caller, exchange, |mail| self.delivery(mail)).await?;
        for update in request.updates.iter().filter(|update| asks::resize(update).is_none()) {
            let reason = not_supported("changing a container's execution type").message;
            reply.not_updated.push(NotUpdated { reason, update: update.clone(), version: update.version });
        }
        Ok(Ok(reply))
    }

    fn delivery(self, mail: Mail<'_>) -> pb::AllocateReply {
        let Mail { cluster, application, mut cursor } = mail;
        let (mut reply, mut signer) = (pb::AllocateReply::default(), Signer::new(self.service, cluster, application));
        let (mut granted, mut changed_nodes) = (BTreeSet::new(), BTreeMap::new());
        for event in mail.events() {
            match event {
                Event::Granted(grant) => {
                    granted.insert(grant.id);
                    reply.granted.extend(signer.container(&grant));
                }
                // Masters read a reply's completions before its grants, so this one must wait for the next.
                Event::Completed(ended) if granted.contains(&ended.id) => break,
                Event::Completed(it) => {
                    reply.completed.push(pb::ContainerStatus::new(it.id, &it.key.shape.size, Some(&it.exit)))
                }
                // MapReduce must hear that a node was lost, even if it is back: the output of maps went with it.
                Event::NodeChanged(node, _) if changed_nodes.contains_key(&node) => break,
                Event::NodeChanged(node, state) => drop(changed_nodes.insert(node, state)),
                Event::Resized { grant, grew } => {
                    reply.updated.extend(
                        signer.container(&grant).map(|container| Updated { kind: update_kind(grew), container }),
                    );
                }
                Event::ResizeRefused(refusal) => reply.not_updated.push(not_updated(&refusal)),
                Event::TokenRenewed => {
                    let (attempt, generation) = (application.attempt.id, application.attempt.renewal.generation);
                    let sealed = token::seal_credential(
                        &cluster.facts().identity.key,
                        &Principal::Master { attempt, generation },
                    );
                    reply.master_token = Some(tokens::master_token(&sealed, attempt, generation));
                }
                Event::Amended | Event::Warned(_) => {}
            }
            cursor.0 += 1;
        }
        let changed = changed_nodes.into_iter().filter_map(|(id, state)| {
            use pb::node_report::Change;
            let change = match state {
                NodeState::Running | NodeState::New => Change::Usable,
                NodeState::Decommissioning => Change::Draining,
                NodeState::Lost | NodeState::Unhealthy | NodeState::Decommissioned => Change::Unusable,
            };
            let report = hawser_model::NodeReport { state, ..cluster.node_report(id, false)? };
            Some(pb::NodeReport { change: Some(change.into()), ..node_report(&report, self.service.host.unix_ms()) })
        });
        pb::AllocateReply {
            id: asks::reply_id(cursor),
            headroom: (&mail.headroom()).into(),
            preemption: preemption(mail),
            changed_nodes: changed.collect(),
            nodes: cluster.index().running_nodes as i32,
            node_tokens: signer.node_tokens(),
            priority: Some(application.priority.into()),
            ..reply
        }
    }

    pub async fn finish(self, request: pb::FinishRequest) -> Result<pb::Confirmation> {
        if !request.tracking_url.is_empty() {
            self.service.set_tracking_url(self.caller, &request.tracking_url).await?;
        }
        match self.service.finish(self.caller, request.status().into(), &request.diagnostics).await {
            // As in YARN, a master whose application was killed meanwhile is not troubled with that.
            Ok(()) | Err(Error::Refused(Refusal::ApplicationEnded(_))) => Ok(pb::Confirmation { is_done: true }),
            Err(error) => Err(when_over(Class::InvalidMasterRequest)(error)),
        }
    }
}
