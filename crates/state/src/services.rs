//! The definitions of services, and what their masters have published. They outlast the services' applications.

use std::sync::Arc;

use hawser_model::service::{
    Brief, Component, ComponentReport, Instance, InstanceName, InstanceState, ServiceName, ServiceReport, ServiceSpec,
    ServiceState, Standing,
};
use hawser_model::{ApplicationId, AttemptId, Invalid, NodeState, UnixMs, User};
use imbl::{OrdMap, Vector};

use crate::{Cluster, Phase, Refusal, StopReason};

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceRecord {
    pub user: User,
    pub spec: Arc<ServiceSpec>,
    /// The definition before the update that is under way. Instances that the update has yet to reach restart by it.
    pub former: Option<Arc<ServiceSpec>>,
    pub version: u64,
    pub changed_at: UnixMs,
    pub is_paused: bool,
    /// Its latest, which may have ended.
    pub application: ApplicationId,
    /// The attempt's number, and the sequence, of the last publication.
    pub publisher: u32,
    pub sequence: u64,
    pub standing: Standing,
    pub instances: OrdMap<InstanceName, Instance>,
}

impl ServiceRecord {
    pub fn definitions(&self) -> impl Iterator<Item = &ServiceSpec> {
        std::iter::once(&self.spec).chain(&self.former).map(AsRef::as_ref)
    }
}

/// What makes a change of a service happen once, however late or often it arrives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceLedger {
    /// Counts the changes of all services, so a name that is used again never has a version again.
    pub latest: u64,
    pub last_deletion: u64,
    /// Of the latest changes.
    pub keys: Vector<u64>,
}

impl Cluster {
    pub fn service(&self, name: &ServiceName) -> Option<&ServiceRecord> {
        self.facts.services.get(name).map(AsRef::as_ref)
    }

    /// The service whose master this is.
    pub fn service_of(&self, attempt: AttemptId) -> Result<&ServiceRecord, Refusal> {
        let name = self.attempt(attempt)?.submission.name.parse().ok();
        let service = name.and_then(|name| self.service(&name)).filter(|it| it.application == attempt.application);
        Ok(service.ok_or_else(|| Invalid(format!("{} does not run a service", attempt.application)))?)
    }

    /// An earlier application of the service whose containers are still stopping. It looks at every application.
    pub fn predecessor_of(&self, service: &ServiceRecord) -> Option<ApplicationId> {
        let mut earlier = self.facts.applications.range(..service.application).map(|(_, it)| it);
        let own = (&service.user, ServiceSpec::KIND, service.spec.name.as_str());
        earlier
            .find(|it| it.ending.is_some() && (&it.user, &*it.submission.kind, &*it.submission.name) == own)
            .map(|it| it.id)
    }

    pub fn brief(&self, service: &ServiceRecord) -> Brief {
        let is_draining =
            |name: &_| self.node_named(name).is_some_and(|(_, it)| it.state == NodeState::Decommissioning);
        let master = self.application(service.application).and_then(|it| it.master_container());
        let home = master.and_then(|it| self.node(it.grant.node)).map(|it| it.spec.name.clone());
        let nodes = service.instances.values().filter_map(|it| it.node.clone()).chain(home.clone());
        Brief {
            version: service.version,
            spec: service.spec.clone(),
            former: service.former.clone(),
            instances: service.instances.values().cloned().collect(),
            draining: nodes.filter(is_draining).collect(),
            home,
        }
    }

    /// The cluster may know of a container's end before the master does, as it does while there is none.
    fn as_it_stands(&self, instance: &Instance) -> Instance {
        let Some(id) = instance.container else { return instance.clone() };
        match self.container(id).map(|it| it.phase) {
            None => Instance { state: InstanceState::Waiting, container: None, ..instance.clone() },
            // A withdrawal spares what has started.
            Some(Phase::Granted | Phase::Running | Phase::Stopping { reason: StopReason::NeverLaunched, .. }) => {
                instance.clone()
            }
            Some(Phase::Stopping { .. }) => Instance { state: InstanceState::Stopping, ..instance.clone() },
        }
    }

    pub fn service_report(&self, service: &ServiceRecord) -> ServiceReport {
        let (ServiceRecord { spec, standing, .. }, application) = (service, self.application(service.application));
        let is_live = self.live(service.application).is_ok();
        let instances = service.instances.values().map(|it| self.as_it_stands(it));
        let instances = Vec::from_iter(instances.filter(|it| is_live || it.container.is_some()));
        let is_as_published = instances.iter().eq(service.instances.values());
        let (state, remark) = match standing.state {
            _ if service.is_paused => (ServiceState::Paused, String::new()),
            _ if !is_live => (ServiceState::Stopped, format!("{} has ended; resume it", service.application)),
            _ if standing.version != service.version => (ServiceState::Changing, "waiting for its master".into()),
            ServiceState::Ready if !is_as_published => (ServiceState::Changing, "an instance has ended".into()),
            state => (state, standing.remark.clone()),
        };
        let component = |Component { name, count, .. }: &Component| {
            let ready = instances.iter().filter(|it| it.name.component == *name && it.state == InstanceState::Ready);
            ComponentReport { name: name.clone(), count: *count, ready: ready.count() as u32 }
        };
        ServiceReport {
            name: spec.name.clone(),
            user: service.user.clone(),
            queue: application.map_or(&spec.queue, |it| &it.queue).clone(),
            version: service.version,
            changed_at: service.changed_at,
            state,
            remark,
            application: service.application,
            live_containers: application.map_or(0, |it| it.containers.len() as u64),
            components: spec.components.iter().map(component).collect(),
            instances,
        }
    }
}
