//! Faults that a node must contain by itself, half of them with the leader killed in the middle.

use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::Result;
use hawser_client::job::Job;
use hawser_dev::Kind;
use hawser_model::{LaunchSpec, Resources};
use tokio::time::{sleep, timeout};

use super::{PATIENCE, RealCluster};
use crate::Event;

impl RealCluster {
    /// The node's trial writes fail, and nothing else does.
    pub(super) async fn with_a_failed_disk<T>(&self, node: &str, meanwhile: impl Future<Output = T>) -> Result<T> {
        let (obstacle, mut result) = (self.dev().layout.data(node).join("trial"), None);
        // The node's own file is there for a moment.
        while fs::create_dir(&obstacle).is_err_and(|error| error.kind() == ErrorKind::AlreadyExists) {
            sleep(Duration::from_millis(1)).await;
        }
        self.upset(async { result = Some(self.admin().watch_unhealthy(node, meanwhile).await) }).await?;
        // Another fault may have wiped the node.
        drop(fs::remove_dir(obstacle));
        Ok(result.expect("the watch has run"))
    }

    /// It must be killed, and told why. No harm is recorded, so the judge lets no other container die.
    pub(super) async fn with_a_hog<T>(&self, meanwhile: impl Future<Output = T>) -> Result<T> {
        let (client, began) = (self.admin().client, self.history().position());
        let launch = LaunchSpec::command(["sh", "-c", "dd if=/dev/zero bs=128M count=1 | sleep 86400"]);
        let submission =
            Job { count: 1, retries: 0, shape: Resources::new(32, 0).into(), launch, terms: Default::default() }
                .submission()?;
        let hog = async {
            let end = timeout(PATIENCE, async { client.wait(client.submit(submission).await?.id).await }).await;
            let is_harm = |event: &Event| matches!(event, Event::Harm { .. });
            match end.map(|report| report.map(|it| it.diagnostics)) {
                Ok(Ok(cause)) if cause.contains("killed for memory") => {}
                Ok(Ok(_)) if self.history().records()[began..].iter().any(|it| is_harm(&it.event)) => {}
                other => self.history().violation(format_args!("a memory hog ended as {other:?}")),
            }
        };
        let (upset, result) = tokio::join!(self.upset(hog), meanwhile);
        upset.map(|()| result)
    }

    /// Once every application has ended, no node may owe the store anything.
    pub(super) async fn check_logs_collected(&self, patience: Duration) {
        for node in self.names(Kind::Node) {
            let folder = self.dev().layout.data(&node).join("logs/uncollected");
            let owed = || fs::read_dir(&folder).into_iter().flatten().flatten().next();
            let collected = async {
                while owed().is_some() && !self.history().has_violation() {
                    sleep(Duration::from_millis(100)).await;
                }
            };
            if timeout(patience, collected).await.is_err() {
                self.history().violation(format_args!("{node} has not collected the logs of {:?}", owed()));
            }
        }
    }
}
