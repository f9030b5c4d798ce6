//! How people submit and change applications.

use std::ops::ControlFlow;
use std::sync::Arc;

use hawser_api::token;
use hawser_model::limits::{DIAGNOSTICS_BYTES, keep_end};
use hawser_model::{
    ApplicationId, ApplicationReport, AttemptId, ContainerId, Principal, QueuePath, Signal, Submission, User,
};
use hawser_state::command::{Adjust, Adjustment, FailAttempt, Kill, Reserve, Submit};
use hawser_state::{Command, Order, Refusal, Reply};

use super::access::Client;
use super::{Error, Result, Service};

fn application_of(reply: Reply) -> ApplicationId {
    match reply {
        Reply::Application(id) => id,
        Reply::Done | Reply::Joined(_) => unreachable!("reserving and submitting both give an id"),
    }
}

impl Service {
    pub async fn reserve(&self, caller: &Principal) -> Result<ApplicationId> {
        self.commit(Reserve { user: self.maker(caller).await?.user }).await.map(application_of)
    }

    /// Also gives the token of an unmanaged master.
    pub async fn submit(&self, caller: &Principal, submission: Submission) -> Result<(ApplicationId, Option<String>)> {
        let client = self.maker(caller).await?;
        // `apply` checks it too, but what is too large must not reach the log.
        submission.validate()?;
        let id = match self.route(&client.user, &submission).await? {
            ControlFlow::Break(known) => known,
            ControlFlow::Continue(queue) => {
                let (user, submission) = (client.user.clone(), Arc::new(submission));
                application_of(self.commit(Submit { user, submission, queue, parent: client.application }).await?)
            }
        };
        let cluster = self.cluster();
        // A repeated key or id gives an earlier application, which need not be the caller's to run.
        let is_to_run =
            cluster.application(id).is_some_and(|it| it.submission.master.is_none() && client.owns(&it.report()));
        let master = Principal::Master { attempt: AttemptId { application: id, number: 1 }, generation: 0 };
        Ok((id, is_to_run.then(|| token::issue(&cluster.facts().identity.key, &master))))
    }

    /// Its queue; or if it would be refused now and is the repeat of a call that succeeded, its application.
    async fn route(&self, user: &User, submission: &Submission) -> Result<ControlFlow<ApplicationId, QueuePath>> {
        let route = async || -> Result<_> {
            let (queues, submitter) = self.submitter_of(user.clone()).await?;
            Ok(submitter.route(&queues, &submission.name, &submission.queue))
        };
        self.leader().await?;
        let uploads = self.check_uploads(user, &submission.uploads).await;
        if let (Ok(queue), Ok(())) = (route().await?, &uploads) {
            return Ok(ControlFlow::Continue(queue));
        }
        self.confirmed_leader().await?;
        let known = self.cluster().already_submitted(user, submission)?;
        Ok(match known {
            Some(known) => ControlFlow::Break(known),
            None => {
                uploads?;
                ControlFlow::Continue(route().await?.map_err(Refusal::Queue)?)
            }
        })
    }

    /// Whoever moves it must be allowed to submit there, unless they are an administrator. A move creates only a queue
    /// that submitting the application there would have created.
    pub async fn move_to_queue(&self, caller: &Principal, id: ApplicationId, name: &QueuePath) -> Result<()> {
        let (mover, report) = self.owner(caller, id).await?;
        let (queues, submitter) = self.submitter_of(mover.user.clone()).await?;
        let path = queues.resolve(name).map_err(Refusal::Queue)?;
        if queues.id(&path).is_none() {
            let (_, owner) = self.submitter_of(report.user.clone()).await?;
            if !owner.would_place_in(&queues, &report.name, &path) {
                return Err(Refusal::Queue(queues.unknown(&path)).into());
            }
        }
        if !matches!(caller, Principal::Person { is_admin: true, .. }) {
            submitter.check_may_submit(&queues, &path).map_err(Refusal::Queue)?;
        }
        let what = format!("move {id} to {path}");
        self.change(&mover.user, &report, what, Adjust { application: id, adjustment: Adjustment::Queue(path) }).await
    }

    /// What is done to another user's application goes into the audit trail.
    async fn change(&self, by: &User, of: &ApplicationReport, what: String, command: impl Into<Command>) -> Result<()> {
        match *by == of.user || of.state.has_ended() {
            true => self.commit(command).await.map(drop),
            false => self.commit_audited(by, format!("{what}, of the user {}", of.user), Some(command.into())).await,
        }
    }

    /// `reason` may be empty.
    pub async fn kill(&self, caller: &Principal, id: ApplicationId, reason: &str) -> Result<()> {
        let (Client { user, .. }, report) = self.owner(caller, id).await?;
        let diagnostics = match reason.trim() {
            "" => format!("killed by {user}"),
            reason => format!("killed by {user}: {}", keep_end(reason, DIAGNOSTICS_BYTES / 2)),
        };
        self.change(&user, &report, format!("kill {id}"), Kill { application: id, diagnostics }).await
    }

    pub async fn adjust(&self, caller: &Principal, id: ApplicationId, adjustment: Adjustment) -> Result<()> {
        let (client, report) = self.owner(caller, id).await?;
        let what = match &adjustment {
            Adjustment::Priority(priority) => format!("give priority {priority} to {id}"),
            Adjustment::Deadline(_) => format!("change the lifetime of {id}"),
            Adjustment::Queue(_) | Adjustment::TrackingUrl(_) => format!("change {id}"),
        };
        self.change(&client.user, &report, what, Adjust { application: id, adjustment }).await
    }

    pub async fn fail_attempt(&self, caller: &Principal, attempt: AttemptId) -> Result<()> {
        let (client, report) = self.owner(caller, attempt.application).await?;
        if !(1..=report.attempts).contains(&attempt.number) {
            return Err(Refusal::UnknownAttempt(attempt).into());
        }
        let command = FailAttempt { attempt, cause: format!("{} gave it up", client.user) };
        self.change(&client.user, &report, format!("fail {attempt}"), command).await
    }

    /// It is passed on once, and is not logged, so a failover can lose it.
    pub async fn signal(&self, caller: &Principal, id: ContainerId, signal: Signal) -> Result<()> {
        self.owner(caller, id.application()).await?;
        let leader = self.leader().await?;
        let node = self.cluster().container(id).ok_or(Refusal::UnknownContainer(id))?.grant.node;
        match leader.links.order(node, Order::Signal(id, signal)) {
            true => Ok(()),
            false => Err(Error::NotYet(format!("the node of {id} is not in touch"))),
        }
    }
}
