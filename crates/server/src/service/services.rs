//! How people change and read long-running services, and what those services' masters do.

use hawser_model::service::{Brief, Publication, ServiceChange, ServiceName, ServiceReport, ServiceSpec, ServiceState};
use hawser_model::{ContainerId, Invalid, Principal, QueuePath, Signal, UnixMs, User};
use hawser_scheduler::Conditions;
use hawser_state::command::{ChangeService, Publish};
use hawser_state::{Cluster, Refusal, ServiceRecord};
use tokio::time::Instant;

use super::access::attempt_of;
use super::{Error, Result, Service, hold};
use crate::leader::Leader;
use crate::uploads::file_of;

/// A change, as a person sends it.
pub(crate) struct Amendment {
    pub name: ServiceName,
    pub change: ServiceChange,
    pub seen: u64,
    pub key: u64,
}

fn owns(caller: &Principal, owner: &User) -> bool {
    matches!(caller, Principal::Person { user, is_admin } if *is_admin || user == owner)
}

/// An application's token does not make what would outlive it.
fn person(caller: &Principal) -> Result<&User> {
    match caller {
        Principal::Person { user, .. } => Ok(user),
        _ => Err(Error::Forbidden("this call needs a person's token".into())),
    }
}

impl Service {
    /// Also gives the version of the latest change to any service.
    pub(crate) async fn get_service(
        &self,
        caller: &Principal,
        name: &ServiceName,
    ) -> Result<(Option<ServiceReport>, u64)> {
        let (_, leader) = self.reader(caller).await?;
        let cluster = self.cluster();
        let report = cluster.service(name).map(|it| self.service_as_shown(&leader, &cluster, caller, it));
        Ok((report, cluster.facts().service_ledger.latest))
    }

    pub(crate) async fn list_services(&self, caller: &Principal) -> Result<Vec<ServiceReport>> {
        let (_, leader) = self.reader(caller).await?;
        let cluster = self.cluster();
        let reports = cluster.facts().services.values().map(|it| self.service_as_shown(&leader, &cluster, caller, it));
        Ok(reports.map(|report| ServiceReport { instances: Vec::new(), ..report }).collect())
    }

    /// Adds what only the leader knows, and takes away what the caller may not see.
    fn service_as_shown(
        &self,
        leader: &Leader,
        cluster: &Cluster,
        caller: &Principal,
        service: &ServiceRecord,
    ) -> ServiceReport {
        let mut report = cluster.service_report(service);
        // They quote an instance's output, which is as private as its logs.
        if !owns(caller, &service.user) {
            report.instances.iter_mut().for_each(|it| it.last_failure.clear());
        }
        if let (ServiceState::Changing, Ok(application)) = (report.state, cluster.live(service.application)) {
            let (liveness, now) = (leader.liveness.lock(), UnixMs(self.host.unix_ms()));
            let conditions = Conditions { now, silent: liveness.silent() };
            if let Some(why) = leader.scheduler.lock().explain(cluster, application, conditions) {
                report.remark = format!("{}: {}", report.remark, why.summary);
            }
        }
        report
    }

    /// Says whether it has been made, by this call or by an earlier one with its key. If not, the caller is out of date.
    pub(crate) async fn change_service(&self, caller: &Principal, amendment: Amendment) -> Result<bool> {
        let (by, Amendment { name, change, seen, key }) = (person(caller)?.clone(), amendment);
        let is_made = || self.cluster().facts().service_ledger.keys.contains(&key);
        self.confirmed_leader().await?;
        let before = self.cluster().service(&name).cloned();
        if is_made() {
            return Ok(true);
        }
        let owner = before.as_ref().map_or(&by, |it| &it.user).clone();
        if !owns(caller, &owner) {
            return Err(Error::Forbidden(format!("only {owner} or an administrator may change the service {name}")));
        }
        let running = before.as_ref().filter(|it| self.cluster().live(it.application).is_ok());
        let to_place = match &change {
            ServiceChange::Apply(spec) => {
                // `apply` checks it too, but what is too large must not reach the log.
                spec.validate()?;
                self.check_files_of(spec).await?;
                running.is_none_or(|it| it.spec.queue != spec.queue).then_some(spec)
            }
            ServiceChange::Resume => before.as_ref().filter(|_| running.is_none()).map(|it| &it.spec),
            ServiceChange::Scale(..) | ServiceChange::Pause | ServiceChange::Delete => None,
        };
        let queue = match to_place {
            Some(spec) => Some(self.queue_for(&owner, spec).await?),
            None => None,
        };
        self.commit(ChangeService { by, owner, name, change, seen, key, queue }).await?;
        Ok(is_made())
    }

    async fn queue_for(&self, owner: &User, spec: &ServiceSpec) -> Result<QueuePath> {
        let (queues, submitter) = self.submitter_of(owner.clone()).await?;
        Ok(submitter.route(&queues, spec.name.as_str(), &spec.queue).map_err(Refusal::Queue)?)
    }

    async fn check_files_of(&self, spec: &ServiceSpec) -> Result<()> {
        let key = self.cluster().facts().identity.key.clone();
        for file in Vec::from_iter(spec.upload_tokens().map(|token| file_of(&key, token))) {
            self.secure(file.ok_or_else(|| Invalid("a file's token is not one of this cluster's".into()))?).await?;
        }
        Ok(())
    }

    pub(crate) async fn signal_instance(&self, caller: &Principal, id: ContainerId, signal: Signal) -> Result<()> {
        let (client, report) = self.owner(caller, id.application()).await?;
        if self.cluster().application(report.id).is_some_and(|it| it.submission.is_hadoop) {
            return Err(Invalid(format!("{id} is one of Hadoop's; use `yarn container -signal`")).into());
        }
        if client.user != report.user {
            let what = format!("send {signal} to {id}, of the user {}", report.user);
            self.commit_audited(&client.user, what, None).await?;
        }
        self.signal(caller, id, signal).await
    }

    /// Held until there is another version than `known`. A master has none while the instances of an earlier
    /// application are stopping, so that no name is ever two instances'.
    pub(crate) async fn brief(&self, caller: &Principal, known: u64) -> Result<Option<Brief>> {
        let attempt = attempt_of(caller)?;
        let predecessor = self.consult(caller, |cluster, _| -> Result<_> {
            let service = cluster.service_of(attempt)?;
            Ok((known == 0).then(|| cluster.predecessor_of(service)).flatten())
        });
        let (predecessor, leader) = (predecessor.await??, self.leader().await?);
        let wait = self.settings.master_expiry / 2;
        if let Some(id) = predecessor {
            leader.liveness.lock().heard_master(attempt, 0, Instant::now());
            return hold(&leader, id, wait, || self.cluster().application(id).is_none()).await.map(|()| None);
        }
        let is_known = || self.cluster().service_of(attempt).is_ok_and(|it| it.version <= known);
        hold(&leader, attempt.application, wait, || !is_known()).await?;
        // A new master must learn all that the last one published.
        if known == 0 {
            self.confirmed_leader().await?;
        }
        self.consult(caller, |cluster, _| {
            let service = cluster.service_of(attempt)?;
            Ok((service.version > known).then(|| cluster.brief(service)))
        })
        .await?
    }

    pub(crate) async fn publish(&self, caller: &Principal, publication: Publication) -> Result<()> {
        let attempt = attempt_of(caller)?;
        publication.validate()?;
        self.consult(caller, |cluster, _| cluster.service_of(attempt).map(drop)).await??;
        self.commit(Publish { attempt, publication }).await.map(drop)
    }
}
