//! Submitting applications, and looking at them.

use std::future::Future;
use std::time::Duration;

use hawser_api::pb::applications_client::ApplicationsClient;
use hawser_api::{Convert, pb};
use hawser_config::{ClientConfig, Token};
use hawser_host::Host;
use hawser_model::{
    ApplicationFilter, ApplicationId, ApplicationReport, ClusterId, ContainerReport, LogSource, NodeReport, QueuePath,
    Submission, Why,
};
use tonic::{Response, Status};

use crate::{Authorized, Connection, Result};

pub(crate) const LONG_POLL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    pub connection: Connection,
}

#[derive(Clone, Debug)]
pub struct Submitted {
    pub id: ApplicationId,
    pub cluster: ClusterId,
    /// For an unmanaged master: register with [`Connection::with_token`].
    pub master_token: Option<Token>,
}

#[derive(Clone, Debug)]
pub struct Details {
    pub report: ApplicationReport,
    /// The live ones, and the last 1,000 to end.
    pub containers: Vec<ContainerReport>,
    pub log_sources: Vec<LogSource>,
    /// Nodes that can read what others have collected.
    pub log_stand_ins: Vec<LogSource>,
    /// `None` when it waits for nothing.
    pub why: Option<Why>,
}

impl Client {
    pub fn new(host: Host, config: &ClientConfig) -> Self {
        Self { connection: Connection::open(host, config) }
    }

    /// See [`Connection::with_patience`].
    #[must_use]
    pub fn with_patience(&self, patience: Option<Duration>) -> Self {
        Self { connection: self.connection.with_patience(patience) }
    }

    async fn call<Q: Clone, T, F>(
        &self,
        hold: Duration,
        request: Q,
        send: impl Fn(ApplicationsClient<Authorized>, Q) -> F,
    ) -> Result<T>
    where
        F: Future<Output = std::result::Result<Response<T>, Status>>,
    {
        let stub = |channel| ApplicationsClient::new(channel).max_decoding_message_size(usize::MAX);
        self.connection.call(hold, |channel| send(stub(channel), request.clone())).await
    }

    /// An id for a later [`Client::submit`], for a program that must know it beforehand.
    pub async fn reserve(&self) -> Result<ApplicationId> {
        let id = self.call(Duration::ZERO, pb::ReserveRequest {}, |mut stub, it| async move { stub.reserve(it).await });
        Ok(Convert::from_wire(id.await?)?)
    }

    /// A key that no other submission has.
    pub fn fresh_key(&self) -> String {
        format!("{:032x}", u128::from_le_bytes(self.connection.host().random()))
    }

    /// Makes exactly one application, however often the call is repeated inside. To repeat it yourself, give the
    /// submission an id or a key.
    pub async fn submit(&self, mut submission: Submission) -> Result<Submitted> {
        if submission.id.is_none() && submission.key.is_none() {
            submission.key = Some(self.fresh_key());
        }
        submission.validate()?;
        let request: pb::Submission = submission.to_wire();
        let reply = self.call(Duration::ZERO, request, |mut stub, it| async move { stub.submit(it).await }).await?;
        Ok(Submitted {
            id: Convert::from_wire(reply.id)?,
            cluster: Convert::from_wire(reply.cluster)?,
            master_token: reply.master_token.map(|token| token.parse()).transpose()?,
        })
    }

    pub(crate) async fn get(&self, id: ApplicationId, request: pb::GetRequest) -> Result<Details> {
        let hold = Duration::from_millis(request.unless.map_or(0, |unless| unless.wait_ms.into()));
        let request = pb::GetRequest { id: id.to_wire(), ..request };
        let reply = self.call(hold, request, |mut stub, it| async move { stub.get(it).await }).await?;
        Ok(Details {
            report: Convert::from_wire(reply.report)?,
            containers: Convert::from_wire(reply.containers)?,
            why: Convert::from_wire(reply.why)?,
            log_sources: Convert::from_wire(reply.log_sources)?,
            log_stand_ins: Convert::from_wire(reply.log_stand_ins)?,
        })
    }

    pub async fn report(&self, id: ApplicationId) -> Result<ApplicationReport> {
        Ok(self.get(id, pb::GetRequest::default()).await?.report)
    }

    /// The report, and the containers.
    pub async fn details(&self, id: ApplicationId) -> Result<Details> {
        self.get(id, pb::GetRequest { with_containers: true, ..Default::default() }).await
    }

    /// Waits for the application to end. Once it has been found, this outlasts any loss of quorum.
    pub async fn wait(&self, id: ApplicationId) -> Result<ApplicationReport> {
        let mut report = self.report(id).await?;
        while !report.state.has_ended() {
            let unless = pb::get_request::Unless {
                state: report.state.to_wire(),
                log_sources: None,
                wait_ms: LONG_POLL.as_millis() as u32,
            };
            report = self
                .with_patience(None)
                .get(id, pb::GetRequest { unless: Some(unless), ..Default::default() })
                .await?
                .report;
        }
        Ok(report)
    }

    /// In order of id.
    pub async fn list(&self, filter: &ApplicationFilter) -> Result<Vec<ApplicationReport>> {
        let (mut all, mut after) = (Vec::new(), None);
        loop {
            let request = pb::ListRequest { filter: filter.to_wire(), after };
            let page = self.call(Duration::ZERO, request, |mut stub, it| async move { stub.list(it).await }).await?;
            all.extend(Vec::from_wire(page.applications)?);
            after = page.continue_after;
            if after.is_none() {
                return Ok(all);
            }
        }
    }

    /// Succeeds on an application that has already ended, too. Gives the cluster that it was on.
    pub async fn kill(&self, id: ApplicationId) -> Result<ClusterId> {
        let request = pb::KillRequest { id: id.to_wire() };
        let reply = self.call(Duration::ZERO, request, |mut stub, it| async move { stub.kill(it).await }).await?;
        Ok(Convert::from_wire(reply.cluster)?)
    }

    /// With all its containers. Gives the cluster that it is on.
    pub async fn move_to_queue(&self, id: ApplicationId, queue: &QueuePath) -> Result<ClusterId> {
        let request = pb::MoveRequest { id: id.to_wire(), queue: queue.to_wire() };
        let reply = self.call(Duration::ZERO, request, |mut stub, it| async move { stub.r#move(it).await }).await?;
        Ok(Convert::from_wire(reply.cluster)?)
    }

    /// In order of name.
    pub async fn nodes(&self) -> Result<Vec<NodeReport>> {
        let reply =
            self.call(Duration::ZERO, pb::ListNodesRequest {}, |mut stub, it| async move { stub.list_nodes(it).await });
        Ok(Convert::from_wire(reply.await?.nodes)?)
    }
}
