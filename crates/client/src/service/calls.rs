//! Changing and reading services.

use std::time::Duration;

use hawser_api::pb::services_client::ServicesClient;
use hawser_api::{Convert, pb};
use hawser_model::service::{ServiceChange, ServiceName, ServiceReport};
use hawser_model::{ClusterId, ContainerId, Signal};

use crate::{Authorized, Client, Code, Error, Result};

/// A change is out of date only if somebody else changed the same service, or deleted one, in the same moment.
const TRIES: usize = 10;

#[derive(Clone, Debug)]
pub struct Changed {
    pub cluster: ClusterId,
    /// As it was, unless it is new.
    pub before: Option<ServiceReport>,
}

pub(super) fn stub(channel: Authorized) -> ServicesClient<Authorized> {
    ServicesClient::new(channel).max_decoding_message_size(usize::MAX)
}

fn unknown(name: &ServiceName) -> Error {
    let message = format!("there is no service {name}; `hawser service list` shows them");
    Error::Refused { code: Code::NotFound, message }
}

impl Client {
    async fn get_service(&self, name: &ServiceName) -> Result<(Option<ServiceReport>, u64)> {
        let get = |it| async move { stub(it).get(pb::GetServiceRequest { name: name.to_wire() }).await };
        let reply = self.connection.call(Duration::ZERO, get).await?;
        Ok((Convert::from_wire(reply.report)?, reply.latest))
    }

    /// With its instances and their addresses, which any user may look up.
    pub async fn service(&self, name: &ServiceName) -> Result<ServiceReport> {
        self.get_service(name).await?.0.ok_or_else(|| unknown(name))
    }

    /// In order of name, and without their instances.
    pub async fn services(&self) -> Result<Vec<ServiceReport>> {
        let list = |it| async move { stub(it).list(pb::ListServicesRequest {}).await };
        Ok(Convert::from_wire(self.connection.call(Duration::ZERO, list).await?.services)?)
    }

    /// It is made once, however often the call is repeated inside. Only its owner and administrators may.
    pub async fn change_service(&self, name: &ServiceName, change: &ServiceChange) -> Result<Changed> {
        if let ServiceChange::Apply(spec) = change {
            spec.validate()?;
        }
        let key = self.connection.host().random_u64();
        for _ in 0..TRIES {
            let (before, seen) = self.get_service(name).await?;
            if before.is_none() && !matches!(change, ServiceChange::Apply(_)) {
                return Err(unknown(name));
            }
            let request = &pb::ChangeServiceRequest { name: name.to_wire(), change: change.to_wire(), seen, key };
            let send = |it| async move { stub(it).change(request.clone()).await };
            let reply = self.connection.call(Duration::ZERO, send).await?;
            if !reply.is_stale {
                return Ok(Changed { cluster: Convert::from_wire(reply.cluster)?, before });
            }
        }
        Err(Error::Refused { code: Code::Aborted, message: format!("others keep changing {name}; try again") })
    }

    /// Sends it to the process group of a container's command. A failover can lose it, or repeat it.
    pub async fn signal(&self, container: ContainerId, signal: Signal) -> Result<()> {
        let request = pb::SignalInstanceRequest { container: container.to_wire(), signal: signal.to_wire() };
        self.connection.call(Duration::ZERO, |it| async move { stub(it).signal(request).await }).await.map(drop)
    }
}
