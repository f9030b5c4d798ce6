//! How services are made, changed and removed, each in one step with its application.

use std::collections::BTreeMap;
use std::sync::Arc;

use hawser_model::limits::{SERVICES, SERVICES_OF_A_USER};
use hawser_model::service::{
    InstanceName, Placeholder, Publication, ServiceChange, ServiceSpec, ServiceState, Standing,
};
use hawser_model::{ApplicationId, Invalid, QueuePath, User, require};

use super::Step;
use crate::command::{Adjust, Adjustment, ChangeService, Kill, Publish, Submit};
use crate::{Cluster, Effect, Refusal, ServiceRecord};

/// A repeat that comes after more changes than this is taken for a stale call.
const KEYS: usize = 1000;

impl Cluster {
    fn check_components_fit(&self, spec: &ServiceSpec, queue: &QueuePath) -> Result<(), Refusal> {
        let (queues, leaf) = self.queues_with(queue)?;
        let mut wanted = spec.components.iter().filter(|it| it.count > 0);
        wanted.try_for_each(|it| self.check_fits(&queues, leaf, &it.recipe.shape))
    }

    fn check_takes_service(&self, user: &User) -> Result<(), Invalid> {
        let all = &self.facts.services;
        require!(all.len() < SERVICES, "the cluster already holds its limit of {SERVICES} services");
        let own = all.values().filter(|it| it.user == *user).count();
        require!(own < SERVICES_OF_A_USER, "{user} already has the limit of {SERVICES_OF_A_USER} services");
        Ok(())
    }
}

/// Instances are replaced one at a time, and each needs all the addresses that it names. So none could be first in a
/// component that both gains a port that is named, and names one that is gained.
fn check_can_roll(service: &ServiceRecord, spec: &ServiceSpec) -> Result<(), Invalid> {
    let mut gains = BTreeMap::new();
    for component in &spec.components {
        for placeholder in component.recipe.references() {
            let (Placeholder::PortOf(_, port) | Placeholder::AddressesOf(_, port)) = &placeholder else { continue };
            let Some(owner) = placeholder.component() else { continue };
            let first = InstanceName { component: owner.clone(), index: 0 };
            let mut instances = service.instances.range(first..).take_while(|(name, _)| name.component == *owner);
            if instances.any(|(_, it)| it.is_proven && !it.ports.contains_key(port)) {
                gains.insert((&component.name, owner.clone()), port.clone());
            }
        }
    }
    match gains.iter().find(|((reader, _), _)| gains.keys().any(|(_, owner)| owner == *reader)) {
        Some(((reader, owner), port)) => Err(Invalid(format!(
            "{reader} names the port {port}, which {owner} does not have yet; add the port first, and name it once the \
             service is ready"
        ))),
        None => Ok(()),
    }
}

impl Step<'_> {
    pub(super) fn change_service(&mut self, command: ChangeService) -> Result<(), Refusal> {
        let ChangeService { by, owner, name, change, seen, key, queue } = command;
        let (before, ledger) = (self.cluster.service(&name).cloned(), &self.cluster.facts.service_ledger);
        let is_current = match &before {
            Some(service) => service.version <= seen && service.user == owner,
            None => ledger.last_deletion <= seen,
        };
        if !is_current || seen > ledger.latest || ledger.keys.contains(&key) {
            return Ok(());
        }
        let version = ledger.latest + 1;
        let after = match (before, &change) {
            (_, ServiceChange::Apply(spec)) if spec.name != name => {
                return Err(Invalid(format!("the definition is of {}, and not of {name}", spec.name)).into());
            }
            (None, ServiceChange::Apply(spec)) => {
                spec.validate()?;
                self.cluster.check_takes_service(&owner)?;
                Some(self.start_service(&owner, spec, queue)?)
            }
            (None, _) => return Ok(()),
            (Some(mut service), ServiceChange::Apply(spec)) => {
                service.former.get_or_insert_with(|| service.spec.clone());
                Some(self.redefine(service, spec.clone(), queue)?)
            }
            (Some(service), ServiceChange::Scale(component, count)) => {
                let spec = service.spec.scaled(component, *count)?;
                Some(self.redefine(service, spec.into(), None)?)
            }
            (Some(service), ServiceChange::Resume) if self.cluster.live(service.application).is_ok() => Some(service),
            (Some(service), ServiceChange::Resume) => Some(self.start_service(&owner, &service.spec, queue)?),
            (Some(service), ServiceChange::Pause) => {
                self.stop_service(service.application, format!("{by} paused the service"))?;
                Some(ServiceRecord { is_paused: true, former: None, ..service })
            }
            (Some(service), ServiceChange::Delete) => {
                self.stop_service(service.application, format!("{by} deleted the service"))?;
                None
            }
        };
        if by != owner {
            self.audit(by, &format!("{change} the service {name}, of the user {owner}"));
        }
        let facts = &mut self.cluster.facts;
        let ledger = &mut facts.service_ledger;
        ledger.latest = version;
        ledger.keys.push_back(key);
        if ledger.keys.len() > KEYS {
            ledger.keys.pop_front();
        }
        match after {
            Some(service) => {
                self.effects.push(Effect::Changed(service.application));
                facts.services.insert(name, Arc::new(ServiceRecord { version, changed_at: self.now, ..service }));
            }
            None => (ledger.last_deletion, _) = (version, facts.services.remove(&name)),
        }
        Ok(())
    }

    fn start_service(
        &mut self,
        user: &User,
        spec: &Arc<ServiceSpec>,
        queue: Option<QueuePath>,
    ) -> Result<ServiceRecord, Refusal> {
        let queue = queue.ok_or_else(|| Invalid("the service has just stopped; try again".into()))?;
        self.cluster.check_components_fit(spec, &queue)?;
        let submit = Submit { user: user.clone(), submission: spec.submission().into(), queue, parent: None };
        Ok(ServiceRecord {
            application: self.submit(submit)?,
            user: user.clone(),
            spec: spec.clone(),
            former: None,
            version: 0,
            changed_at: self.now,
            is_paused: false,
            publisher: 0,
            sequence: 0,
            standing: Standing::default(),
            instances: Default::default(),
        })
    }

    fn stop_service(&mut self, application: ApplicationId, diagnostics: String) -> Result<(), Refusal> {
        if self.cluster.live(application).is_ok() { self.kill(Kill { application, diagnostics }) } else { Ok(()) }
    }

    /// With a `queue`, it moves there; or if it has stopped and is not paused, it starts there.
    fn redefine(
        &mut self,
        service: ServiceRecord,
        spec: Arc<ServiceSpec>,
        queue: Option<QueuePath>,
    ) -> Result<ServiceRecord, Refusal> {
        spec.validate()?;
        let application = service.application;
        let Ok(running) = self.cluster.live(application) else {
            return match queue.filter(|_| !service.is_paused) {
                None => Ok(ServiceRecord { spec, former: None, ..service }),
                queue => self.start_service(&service.user, &spec, queue),
            };
        };
        let queue = queue.unwrap_or_else(|| running.queue.clone());
        self.cluster.check_components_fit(&spec, &queue)?;
        check_can_roll(&service, &spec)?;
        self.adjust(Adjust { application, adjustment: Adjustment::Queue(queue) })?;
        if spec.priority != service.spec.priority {
            self.adjust(Adjust { application, adjustment: Adjustment::Priority(spec.priority) })?;
        }
        Ok(ServiceRecord { spec, ..service })
    }

    pub(super) fn publish(&mut self, Publish { attempt, publication }: Publish) -> Result<(), Refusal> {
        publication.validate()?;
        let Publication { sequence, changed, removed, standing } = publication;
        let mut service = self.cluster.service_of(attempt)?.clone();
        if (attempt.number, sequence) <= (service.publisher, service.sequence) {
            return Ok(());
        }
        removed.iter().for_each(|name| drop(service.instances.remove(name)));
        service.instances.extend(changed.into_iter().map(|it| (it.name.clone(), it)));
        let most = Publication::MOST_INSTANCES;
        require!(service.instances.len() <= most, "a master publishes at most {most} instances");
        if (standing.version, standing.state) == (service.version, ServiceState::Ready) {
            service.former = None;
        }
        (service.publisher, service.sequence, service.standing) = (attempt.number, sequence, standing);
        self.cluster.facts.services.insert(service.spec.name.clone(), Arc::new(service));
        Ok(())
    }
}
