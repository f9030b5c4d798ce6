//! A master that records every event that it hears, and treats its containers in all the ways that a master may.

use std::collections::BTreeMap;
use std::time::Duration;

use hawser_client::{Master, Result};
use hawser_host::Task;
use hawser_model::{AskKey, Container, ContainerId, FinalStatus, MasterEndpoint, Resources, Submission};
use tokio::time::{Instant, sleep, timeout};

use super::{Actor, task_size};
use crate::Event;

/// How many containers it has at most, asked for or held.
const WINDOW: u32 = 4;
const PROBE_EVERY: Duration = Duration::from_millis(20);
/// A grant that takes longer is recorded as a pause.
const PAUSE: Duration = Duration::from_millis(25);

impl Actor {
    /// A probe asks for one tiny container at a time, times it, and gives it back.
    pub async fn audit(self, is_probe: bool) -> Result<()> {
        let queue = self.queue(if is_probe { "default" } else { super::operator::AUDITED }).await?;
        let submitted = self.submit("master", Submission { queue, ..Default::default() }).await?;
        let (id, token) = (submitted.id, submitted.master_token.unwrap_or_default());
        let mut master =
            Master::register(&self.client.connection.with_token(&token), MasterEndpoint::default()).await?.0;
        let key = AskKey::new(0, if is_probe { Resources::new(1, 0) } else { task_size() });
        let (mut wanted, mut asked_at, mut granted) = (0, Instant::now(), 0);
        let mut held: BTreeMap<ContainerId, Option<Task>> = BTreeMap::new();
        loop {
            let room =
                if is_probe { u32::from(wanted == 0) } else { WINDOW.saturating_sub(wanted + held.len() as u32) };
            if self.shared.winding_down.is_cancelled() {
                if wanted == 0 && held.is_empty() {
                    break;
                }
            } else if room > 0 {
                sleep(if is_probe { PROBE_EVERY } else { self.pause() }).await;
                let more = self.number(1..=room.into()) as u32;
                self.history().add(Event::Asked { id, more });
                (wanted, asked_at) = (wanted + more, Instant::now());
                master.ask(key.clone(), wanted);
            }
            // Now and then it gives up on a call, and goes on to change its ask before it has heard.
            let patience =
                Duration::from_millis(if !is_probe && self.chance(20) { self.number(0..=5) } else { 3_600_000 });
            let Ok(delivery) = timeout(patience, master.exchange(Duration::from_secs(1))).await else { continue };
            for event in delivery?.events {
                match event {
                    hawser_model::Event::Granted(container) => {
                        self.history()
                            .add(Event::Granted { container: container.id, node: container.node.to_string() });
                        if is_probe && asked_at.elapsed() > PAUSE {
                            self.history().add(Event::Paused { ms: asked_at.elapsed().as_millis() as u64 });
                        }
                        (wanted, granted) = (wanted.saturating_sub(1), granted + 1);
                        held.insert(container.id, self.deal_with(&mut master, &container, is_probe));
                    }
                    hawser_model::Event::Completed(ended) => {
                        self.history().add(Event::Completed { container: ended.id, exit_code: ended.exit.code.0 });
                        // Its starts go on a while: a token must be of no use after its container.
                        if let Some(Some(starts)) = held.remove(&ended.id) {
                            master.host().detach(async move { drop(timeout(Duration::from_secs(5), starts).await) });
                        }
                    }
                    hawser_model::Event::Warned(container) => self.history().add(Event::Warned { container }),
                    hawser_model::Event::NodeChanged(_) => {}
                }
            }
        }
        let report = self.client.report(id).await?;
        if (report.ended_containers, report.live_containers, report.pending_containers) != (granted, 0, 0) {
            self.history().violation(format_args!(
                "a master that heard of {granted} containers, and wants no more, has {report:?}"
            ));
        }
        master.finish(FinalStatus::Succeeded, "").await
    }

    /// Starts a container, and perhaps again later; releases it; or does both at once.
    fn deal_with(&self, master: &mut Master, container: &Container, is_probe: bool) -> Option<Task> {
        let releases = is_probe || self.chance(25);
        if releases {
            self.history().add(Event::Released { container: container.id });
            master.release(container.id);
        }
        (!is_probe && (!releases || self.chance(50))).then(|| {
            let launch = self.task(releases);
            let [first, second] = [(); 2].map(|()| master.launcher().start(container, &launch));
            let again_in = self.chance(40).then(|| Duration::from_millis(self.number(0..=3000)));
            master.host().spawn(async move {
                drop(first.await);
                if let Some(delay) = again_in {
                    sleep(delay).await;
                    drop(second.await);
                }
            })
        })
    }
}
