//! The owner of a service, who keeps changing it and watches each change take effect.

use std::time::Duration;

use hawser_client::{Code, Error, Result};
use hawser_model::service::{
    Component, InstanceState, ServiceChange, ServiceName, ServiceReport, ServiceSpec, ServiceState,
};
use hawser_model::{LaunchSpec, Resources};
use tokio::time::sleep;

use super::Actor;
use crate::Event;

const NAME: &str = "kept";

impl Actor {
    /// Its instances take no core, so they keep no task waiting. Whether a second or a millisecond is meant, they outlast
    /// the run.
    fn draw_service(&self, count: u32) -> Result<ServiceSpec> {
        let mut launch = LaunchSpec::command(["sleep", "1000000"]);
        launch.environment.insert("EDITION".into(), format!("{} at {{{{port.own}}}}", self.number(0..=u64::MAX)));
        let mut component = Component::new(NAME.parse()?, launch);
        (component.count, component.max_unavailable) = (count, self.number(1..=2) as u32);
        (component.backoff, component.max_backoff) = (Duration::from_millis(50), Duration::from_secs(1));
        (component.recipe.shape, component.recipe.ports) = (Resources::new(32, 0).into(), vec!["own".parse()?]);
        component.recipe.readiness.settle = Duration::from_millis(self.number(50..=300));
        Ok(ServiceSpec { name: NAME.parse()?, components: vec![component], ..ServiceSpec::default() })
    }

    /// Nobody else changes any service, so each change must take, once, and be what is read next.
    pub(super) async fn keep_a_service(self) -> Result<()> {
        let (name, mut version): (ServiceName, _) = (NAME.parse()?, 0);
        let mut change = async |change: ServiceChange| {
            version += 1;
            self.client.change_service(&name, &change).await.map(|_| version)
        };
        self.queue("default").await?;
        while self.rest().await {
            let (mut count, mut began) = (self.number(1..=3) as u32, self.history().position());
            let version = change(ServiceChange::Apply(self.draw_service(count)?.into())).await?;
            let mut report = self.watch(&name, version, began, (count, 0)).await?;
            for _ in 0..self.number(1..=4) {
                if !self.rest().await {
                    break;
                }
                let (version, least, keeps) = match self.number(0..=4) {
                    0 | 1 => {
                        let spec = self.draw_service(count)?;
                        let least = count.saturating_sub(spec.components[0].max_unavailable);
                        (change(ServiceChange::Apply(spec.into())).await?, least, false)
                    }
                    2 | 3 => {
                        let before = std::mem::replace(&mut count, self.number(1..=3) as u32);
                        (change(ServiceChange::Scale(NAME.parse()?, count)).await?, count.min(before), true)
                    }
                    _ => {
                        self.history().add(Event::KillSent { id: report.application });
                        change(ServiceChange::Pause).await?;
                        began = self.history().position();
                        (change(ServiceChange::Resume).await?, 0, false)
                    }
                };
                let before = std::mem::replace(&mut report, self.watch(&name, version, began, (count, least)).await?);
                for (old, new) in before.instances.iter().zip(&report.instances) {
                    match (old.container.filter(|_| old.container != new.container), &old.node) {
                        (Some(container), Some(node)) if keeps => {
                            self.history().add(Event::InstanceLost { began, container, node: node.to_string() });
                        }
                        _ => {}
                    }
                }
            }
            self.history().add(Event::KillSent { id: report.application });
            change(ServiceChange::Delete).await?;
            if !matches!(self.client.service(&name).await, Err(Error::Refused { code: Code::NotFound, .. })) {
                self.history().violation("a service that was deleted is still there");
            }
        }
        Ok(())
    }

    /// Until it is ready, which it must become. Its application was started no sooner than `began`.
    async fn watch(
        &self,
        name: &ServiceName,
        version: u64,
        began: usize,
        (count, least): (u32, u32),
    ) -> Result<ServiceReport> {
        loop {
            let report = self.client.service(name).await?;
            let ready = report.instances.iter().filter(|it| it.state == InstanceState::Ready).count() as u32;
            if ready < least {
                self.history().add(Event::TooFewReady { began, ready, least });
            }
            let is_whole =
                ready == count && report.instances.iter().all(|it| it.revision == report.instances[0].revision);
            let is_sound = match report.state {
                ServiceState::Ready => is_whole,
                ServiceState::Changing | ServiceState::Stalled => true,
                ServiceState::Paused | ServiceState::Stopped => false,
            };
            if !is_sound || (report.version, report.components[0].count) != (version, count) {
                self.history()
                    .violation(format_args!("version {version} of a service, with {count}, reads {report:?}"));
                return Ok(report);
            } else if report.state == ServiceState::Ready {
                self.history().add(Event::ServiceReady { version });
                return Ok(report);
            }
            sleep(self.pause() / 2).await;
        }
    }
}
