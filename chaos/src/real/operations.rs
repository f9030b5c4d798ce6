//! An administrator's commands, half of them with the leader killed in the middle.

use std::time::Duration;

use anyhow::Result;
use hawser_dev::{Kind, Signal};
use hawser_model::Drain;
use tokio::time::{sleep, timeout};

use super::stores::empty;
use super::{Fault, FaultKind, RealCluster};
use crate::admin::Admin;

/// A server that has been removed asks the others every second.
const DISMISSAL: Duration = Duration::from_secs(30);
/// How long after a drain its containers may still be stopping.
const AFTERMATH: Duration = Duration::from_secs(5);

impl RealCluster {
    pub(super) fn admin(&self) -> Admin {
        Admin { client: self.client().with_patience(None), history: self.history().clone() }
    }

    pub(super) async fn upset(&self, operation: impl Future<Output = ()>) -> Result<()> {
        let (leader, delay) = (self.leader().await?, self.pick(vec![None, None, None, Some(2), Some(20), Some(200)]));
        let kill = async {
            let Some(delay) = delay.flatten() else { return Ok(()) };
            sleep(Duration::from_millis(delay)).await;
            self.history().fault(FaultKind::KillLeader, &leader, Duration::ZERO);
            self.end(&leader, Signal::KILL).await?;
            match self.restart(&leader).await {
                Err(_) if self.dev().is_removed(&leader) => Ok(()),
                result => anyhow::Ok(result?),
            }
        };
        tokio::join!(kill, operation).0
    }

    pub(super) async fn operate<T>(
        &self,
        fault: &Fault,
        target: &str,
        meanwhile: impl Future<Output = T>,
    ) -> Result<T> {
        let admin = self.admin();
        let servers = self.names(Kind::Server).len();
        match fault.kind {
            FaultKind::DrainNode => {
                let within = self.pick(vec![Drain::UNLIMITED, Duration::ZERO]).unwrap_or_default();
                if within.is_zero() {
                    self.history().harm(target, fault.lasts + AFTERMATH);
                }
                let mut result = None;
                self.upset(async { result = Some(admin.drain(target, within, meanwhile).await) }).await?;
                return Ok(result.expect("the drain has run"));
            }
            FaultKind::BackUp => self.upset(admin.back_up(false)).await?,
            FaultKind::TransferLead if servers > 1 => self.upset(admin.transfer()).await?,
            FaultKind::RejoinServer if servers > 1 => {
                self.upset(admin.change(None, Some(target))).await?;
                if timeout(DISMISSAL, async {
                    while !self.dev().is_removed(target) {
                        sleep(Duration::from_millis(10)).await
                    }
                })
                .await
                .is_err()
                {
                    self.history().violation(format_args!("{target} was removed, and runs on"));
                }
                return self.join_afresh(&admin, target, None, meanwhile).await;
            }
            // Fewer would have no quorum without it.
            FaultKind::WipeStore if servers > 2 => {
                return self.join_afresh(&admin, target, Some(target), meanwhile).await;
            }
            _ => {}
        }
        Ok(meanwhile.await)
    }

    async fn join_afresh<T>(
        &self,
        admin: &Admin,
        name: &str,
        replaces: Option<&str>,
        meanwhile: impl Future<Output = T>,
    ) -> Result<T> {
        self.end(name, Signal::KILL).await?;
        empty(&self.dev().layout.data(name))?;
        self.restart(name).await?;
        let result = meanwhile.await;
        if self.client().status().await.is_ok_and(|it| it.servers.iter().any(|it| it.name == name && it.own.is_ok())) {
            self.history().violation(format_args!("{name} is taken for a member, though its store was wiped"));
        }
        let address = self.dev().site(name)?.address;
        self.upset(admin.change(Some((name, address.as_str())), replaces)).await.map(|()| result)
    }
}
