//! Clients that submit, kill and read.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use hawser_api::pb::applications_client::ApplicationsClient;
use hawser_api::{Convert, pb};
use hawser_client::job::Job;
use hawser_client::{Code, Error, Result, Submitted};
use hawser_model::{
    ApplicationFilter, ApplicationId, ApplicationReport, ApplicationState, Constraint, Gang, Scope, Submission, Terms,
};
use tokio::time::timeout;

use super::operator::{CREATED, JOBS};
use super::{Actor, task_size};
use crate::Event;
use crate::history::Seen;

/// Reads go to the newest applications, which are the ones that change.
const RECENT: u64 = 4;

/// Begins the names of jobs whose tasks all run again when one is lost.
pub(crate) const GANG_JOB: &str = "gang-job";

fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Refused { code: Code::NotFound, .. }) => Ok(None),
        result => result.map(Some),
    }
}

impl Actor {
    pub fn fresh_name(&self, kind: &str) -> String {
        let mut keys = self.shared.keys.lock();
        *keys += 1;
        format!("{kind}-{keys}-of-the-workload")
    }

    pub fn acknowledge(&self, began: usize, key: String, id: ApplicationId) {
        self.history().add(Event::Submitted { began, key, id });
        self.shared.acknowledged.lock().push(id);
    }

    pub async fn submit(&self, kind: &str, submission: Submission) -> Result<Submitted> {
        let (key, began) = (self.fresh_name(kind), self.history().position());
        let submitted =
            self.client.submit(Submission { name: key.clone(), key: Some(key.clone()), ..submission }).await?;
        self.acknowledge(began, key, submitted.id);
        Ok(submitted)
    }

    pub async fn kill(&self, id: ApplicationId) -> Result<()> {
        self.history().add(Event::KillSent { id });
        let began = self.history().position();
        match found(self.client.kill(id).await)? {
            Some(_) => self.history().add(Event::Killed { id }),
            None => self.saw(began, id, None),
        }
        Ok(())
    }

    fn saw(&self, began: usize, id: ApplicationId, report: Option<&ApplicationReport>) {
        let seen = report.map(|it| Seen {
            name: it.name.clone(),
            attempts: it.attempts,
            state: it.state,
            final_status: it.final_status,
        });
        self.history().add(Event::Read { began, id, seen });
    }

    /// Jobs of the built-in master, one after another. Each must succeed, unless it is killed.
    pub async fn run_jobs(self) -> Result<()> {
        while self.rest().await {
            let kills = self.chance(15);
            let gang = self.chance(15).then_some(Gang { minimum: Some(1), ..Gang::default() });
            let apart = self.chance(15).then(|| Constraint::at_most(NonZeroU32::MIN, Scope::Node, "task"));
            let tags = apart.iter().map(|_| "task".into()).collect();
            let job = Job {
                terms: Terms { gang, tags, constraints: Vec::from_iter(apart), time_limit: None },
                count: self.number(1..=6) as u32,
                retries: 100,
                shape: task_size().into(),
                launch: self.task(kills),
            };
            let queue = self.queue(if self.chance(70) { JOBS } else { "default" }).await?;
            let id = self
                .submit(if gang.is_some() { GANG_JOB } else { "job" }, Submission { queue, ..job.submission()? })
                .await?
                .id;
            if kills {
                self.rest().await;
                self.kill(id).await?;
            }
            let began = self.history().position();
            let report = found(self.client.wait(id).await)?;
            self.saw(began, id, report.as_ref());
            if let Some(report) =
                report.filter(|report| !report.succeeded() && report.state != ApplicationState::Killed)
            {
                self.history().violation(format_args!("{id} failed: {}", report.diagnostics));
            }
        }
        Ok(())
    }

    pub async fn submit_and_kill(self) -> Result<()> {
        while self.rest().await {
            let created = || format!("{CREATED}.q{}", self.number(1..=5));
            let id = self
                .submit("idle", Submission { queue: self.queue(&created()).await?, ..Default::default() })
                .await?
                .id;
            self.rest().await;
            if self.chance(30) {
                self.client.move_to_queue(id, &self.queue(&created()).await?).await?;
            }
            self.kill(id).await?;
        }
        Ok(())
    }

    /// Asks every server, and not only the one that leads: a deposed leader must not answer from what it has.
    pub async fn read_anywhere(self) -> Result<()> {
        let connection = &self.client.connection;
        while self.rest().await {
            let began = self.history().position();
            let back = self.number(0..=RECENT - 1) as usize;
            let Some(id) = self.shared.acknowledged.lock().iter().rev().nth(back).copied() else { continue };
            for server in connection.servers() {
                let (mut stub, actor) = (
                    ApplicationsClient::new(connection.channel(&server)),
                    Self { shared: self.shared.clone(), client: self.client.clone() },
                );
                connection.host().detach(async move {
                    let read = stub.get(pb::GetRequest { id: id.to_wire(), ..Default::default() });
                    match timeout(Duration::from_secs(5), read).await {
                        Ok(Ok(reply)) => {
                            actor.saw(began, id, ApplicationReport::from_wire(reply.into_inner().report).ok().as_ref())
                        }
                        Ok(Err(status)) if status.code() == Code::NotFound => actor.saw(began, id, None),
                        Ok(Err(_)) | Err(_) => {}
                    }
                });
            }
        }
        Ok(())
    }

    /// Lists every application, and notes those that were acknowledged and are not in the list.
    pub async fn read_everything(&self) -> Result<()> {
        let began = self.history().position();
        let mut missing = BTreeSet::from_iter(self.shared.acknowledged.lock().iter().copied());
        for report in self.client.list(&ApplicationFilter { include_ended: true, ..Default::default() }).await? {
            missing.remove(&report.id);
            self.saw(began, report.id, Some(&report));
        }
        missing.into_iter().for_each(|id| self.saw(began, id, None));
        Ok(())
    }
}
