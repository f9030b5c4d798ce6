//! A master that speaks Hadoop's protocols, to whichever server answers, and records what it hears as the auditor does.

mod caller;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hawser_api::token;
use hawser_hadoop_wire::{pb, protocol, tokens};
use hawser_host::Task;
use hawser_model::{ApplicationId, ContainerId, Principal, Resources};
use tokio::time::{sleep, timeout};

use super::{Actor, task_size};
use crate::Event;
use caller::Caller;

/// How many containers it has at most, asked for or held.
const WINDOW: u32 = 3;

struct Held {
    version: i32,
    size: Resources,
    _calls: Option<Task>,
}

/// Quotes a word for both of the shells that it passes through.
fn quoted(word: &[u8]) -> String {
    let inner = format!("'{}'", String::from_utf8_lossy(word).replace('\'', r"'\''"));
    ['\\', '"', '$', '`'].into_iter().fold(inner, |text, special| text.replace(special, &format!("\\{special}")))
}

impl Actor {
    /// One application after another, so that nodes have files to clear.
    pub async fn audit_by_hadoop(self) -> Result<()> {
        let Some((Principal::Person { user, .. }, sealed)) = token::unwrap(self.shared.token.reveal()) else {
            anyhow::bail!("the workload needs a person's token");
        };
        let (host, servers) = (self.client.connection.host(), self.client.connection.servers());
        let mut client = Caller::new(
            host,
            servers.clone(),
            protocol::CLIENT,
            tokens::client_token(&sealed, &user, String::new(), true),
        );
        while self.rest().await {
            let (id, token) = self.submit_by_hadoop(&mut client).await?;
            let mut master = Caller::new(host, servers.clone(), protocol::MASTER, token);
            master.call::<pb::RegisterReply>("registerApplicationMaster", &pb::RegisterRequest::default()).await?;
            let priority = pb::PriorityRequest { id: id.into(), priority: (self.number(0..=1) as i32).into() };
            let granted = client.call::<pb::PriorityReply>("updateApplicationPriority", &priority).await?;
            ensure!(granted.priority == priority.priority, "{id} did not take its priority");
            self.run_by_hadoop(id, &mut master).await?;
            let finish = pb::FinishRequest { status: pb::FinalStatus::Succeeded.into(), ..Default::default() };
            master.call::<pb::Confirmation>("finishApplicationMaster", &finish).await?;
        }
        Ok(())
    }

    async fn submit_by_hadoop(&self, client: &mut Caller) -> Result<(ApplicationId, pb::Token)> {
        let (began, name) = (self.history().position(), self.fresh_name("hadoop"));
        let id = client.call::<pb::NewApplication>("getNewApplication", &pb::Nothing {}).await?.id;
        let submission = pb::Submission { id, name: name.clone(), is_unmanaged: true, ..Default::default() };
        client.call::<pb::Nothing>("submitApplication", &pb::SubmitRequest { submission }).await?;
        self.acknowledge(began, name, id.into());
        let report = client.call::<pb::OneApplication>("getApplicationReport", &pb::OfApplication { id }).await?.report;
        Ok((id.into(), report.master_token.context("an unmanaged master's report lacks its token")?))
    }

    async fn run_by_hadoop(&self, id: ApplicationId, master: &mut Caller) -> Result<()> {
        let (mut request, mut held) = (pb::AllocateRequest::default(), BTreeMap::<ContainerId, Held>::new());
        let (mut wanted, mut left) = (0, self.number(1..=12) as u32);
        while wanted > 0 || !held.is_empty() || (left > 0 && !self.shared.winding_down.is_cancelled()) {
            sleep(self.pause() / 2).await;
            let more = (self.number(0..=WINDOW.saturating_sub(wanted + held.len() as u32).into()) as u32).min(left);
            if more > 0 && !self.shared.winding_down.is_cancelled() {
                self.history().add(Event::Asked { id, more });
                (wanted, left) = (wanted + more, left - more);
                let ask = pb::Ask {
                    place: "*".into(),
                    size: (&task_size()).into(),
                    count: wanted as i32,
                    ..Default::default()
                };
                request.asks.push(ask);
            }
            request.updates.extend(held.iter().filter(|_| self.chance(20)).map(|(&id, it)| resize(id, it)));
            if self.chance(20) {
                self.repeat_later(master.rival(), request.clone());
            }
            let reply: pb::AllocateReply = master.call("allocate", &request).await?;
            request = pb::AllocateRequest { reply_id: reply.id, ..Default::default() };
            if let Some(token) = reply.master_token {
                master.token = token;
            }
            for pb::Container { id, version, size, .. } in reply.updated.into_iter().map(|it| it.container) {
                let known = held.get_mut(&id.into()).context("a container was resized after its end")?;
                ensure!(
                    version == known.version + 1,
                    "{} went from version {} to {version}",
                    ContainerId::from(id),
                    known.version
                );
                (known.version, known.size) = (version, (&size).try_into()?);
            }
            // In the order in which Hadoop's masters read them.
            for ended in reply.completed {
                self.history().add(Event::Completed { container: ended.id.into(), exit_code: ended.exit_code });
                held.remove(&ended.id.into());
            }
            for container in reply.granted {
                let nodes = self.client.nodes().await?;
                let node = nodes
                    .iter()
                    .find(|it| it.spec.address == container.node.address())
                    .context("a grant names no node")?;
                let token = reply
                    .node_tokens
                    .iter()
                    .find(|it| it.node == container.node)
                    .context("a grant lacks its node's token")?;
                let id = container.id.into();
                self.history().add(Event::Granted { container: id, node: node.spec.name.to_string() });
                wanted = wanted.saturating_sub(1);
                let _calls = self.deal_with_by_hadoop(container, token.token.clone(), &mut request);
                held.insert(id, Held { version: 0, size: task_size(), _calls });
            }
        }
        Ok(())
    }

    /// As a hedging client does, or a slow follower.
    fn repeat_later(&self, mut rival: Caller, request: pb::AllocateRequest) {
        let delay = self.pause() * self.number(0..=2) as u32;
        self.client.connection.host().detach(async move {
            sleep(delay).await;
            drop(timeout(Duration::from_secs(5), rival.call::<pb::AllocateReply>("allocate", &request)).await);
        });
    }

    /// Releases a container; or starts it, and then perhaps stops it at its node.
    fn deal_with_by_hadoop(
        &self,
        container: pb::Container,
        token: pb::Token,
        next: &mut pb::AllocateRequest,
    ) -> Option<Task> {
        let (id, releases, stops) = (container.id, self.chance(20), self.chance(20));
        if releases || stops {
            self.history().add(Event::Released { container: id.into() });
        }
        if releases {
            next.releases.push(id);
            return None;
        }
        let host = self.client.connection.host();
        let mut node = Caller::new(host, vec![container.node.address()], protocol::CONTAINERS, token);
        let launch = pb::Launch {
            command: self.task(stops).arguments.iter().map(|it| quoted(it)).collect(),
            ..Default::default()
        };
        let start = pb::StartRequest { starts: vec![pb::start_request::Start { launch, token: container.token }] };
        let pause = self.pause();
        Some(host.spawn(async move {
            for _again in 0..2 {
                drop(node.call::<pb::StartReply>("startContainers", &start).await);
                sleep(pause).await;
            }
            // Until its end is heard of, since an agent that is killed forgets that it was to stop one.
            while stops
                && node.call::<pb::Outcomes>("stopContainers", &pb::ContainerIds { ids: vec![id] }).await.is_ok()
            {
                sleep(Duration::from_secs(1)).await;
            }
        }))
    }
}

/// Doubles its memory, or takes that back.
fn resize(id: ContainerId, held: &Held) -> pb::Update {
    let (kind, size) = match held.size == task_size() {
        true => (pb::UpdateKind::Grow, task_size().plus(&Resources::new(task_size().memory_mb, 0))),
        false => (pb::UpdateKind::Shrink, task_size()),
    };
    pb::Update { version: held.version, container: id.into(), kind: kind.into(), size: Some((&size).into()) }
}
