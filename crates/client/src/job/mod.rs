//! The job behind `hawser run`: some copies of one command, each run until it succeeds or has no retries left.

mod files;
mod gang;
mod master;
mod suspects;
mod tasks;

use hawser_api::{Convert, stored};
use hawser_model::limits::GANG_CONTAINERS;
use hawser_model::{
    AskKey, FileSource, Gang, Invalid, LaunchSpec, LocalFile, MasterSpec, Program, Registration, Resources, Shape,
    Submission, Terms, Upload, require,
};
use prost::Message;

pub use files::{Files, LargeFile};

use crate::Master;

/// The `hawser` subcommand that runs the built-in master.
pub const MASTER_COMMAND: &str = "job-master";
/// Where the master finds its job, in its working folder.
pub const JOB_FILE: &str = "job";

const MAX_TASKS: u32 = 10_000_000;
/// Each count of failures takes one byte of the checkpoint.
const MAX_RETRIES: u32 = 100;
/// The master only talks, so it takes no core: a job can ask for all that a node has.
const MASTER_MEMORY_MB: u64 = 64;
const MASTER_ATTEMPTS: u32 = 11;

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub count: u32,
    /// How often a task that fails is run again. An end that is the cluster's doing does not count.
    pub retries: u32,
    pub shape: Shape,
    pub launch: LaunchSpec,
    /// With a gang, all the tasks start at once, and `retries` is for all together.
    pub terms: Terms,
}

/// Runs the job to its end, and finishes the application.
pub async fn run_master(job: Job, master: Master, registration: Registration) -> crate::Result<()> {
    match job.terms.gang {
        Some(gang) => gang::run_master(job, gang, master, registration).await,
        None => master::run_master(job, master, registration).await,
    }
}

fn upload_of(file: &LocalFile) -> Option<Upload> {
    if let FileSource::Shared(shared) = &file.source { crate::uploads::named_by(shared.upload_token()?) } else { None }
}

impl Job {
    /// Set the name, queue, priority, tags and key on the result.
    pub fn submission(&self) -> Result<Submission, Invalid> {
        require!((1..=MAX_TASKS).contains(&self.count), "a job has from 1 to {MAX_TASKS} tasks");
        require!(self.retries <= MAX_RETRIES, "a task has at most {MAX_RETRIES} retries");
        self.launch_of(self.count, self.count).validate()?;
        self.terms.validate()?;
        let at_once = self.terms.gang.map_or(0, |gang| gang.minimum.unwrap_or(self.count));
        require!(
            self.terms.gang.is_none() || self.count <= GANG_CONTAINERS,
            "a gang has at most {GANG_CONTAINERS} tasks"
        );
        require!(at_once <= self.count, "the gang's minimum is more than its count");
        let job = stored::Job {
            count: self.count,
            retries: self.retries,
            shape: self.shape.to_wire(),
            launch: self.launch.to_wire(),
            terms: self.terms.to_wire(),
        };
        let files = vec![LocalFile { name: JOB_FILE.into(), source: FileSource::Inline(job.encode_to_vec().into()) }];
        let master = MasterSpec {
            shape: Shape { size: Resources::new(MASTER_MEMORY_MB, 0), partition: self.shape.partition.clone() },
            launch: LaunchSpec { program: Program::Hawser, files, ..LaunchSpec::command([MASTER_COMMAND]) },
            max_attempts: MASTER_ATTEMPTS,
            keep_containers: true,
            failure_window: None,
        };
        Ok(Submission {
            kind: "HAWSER".into(),
            master: Some(master),
            needs: Some(self.shape.clone()),
            needs_at_once: at_once,
            needs_terms: Some(self.terms.clone()).filter(|it| *it != Terms::default()),
            uploads: self.launch.files.iter().filter_map(upload_of).collect(),
            ..Default::default()
        })
    }

    fn key(&self, request_id: i64, gang: Option<Gang>) -> AskKey {
        AskKey::new(request_id, self.shape.clone()).on(Terms { gang, ..self.terms.clone() })
    }

    fn launch_of(&self, task: u32, count: u32) -> LaunchSpec {
        let mut launch = self.launch.clone();
        launch.environment.insert("HAWSER_TASK_INDEX".into(), task.to_string());
        launch.environment.insert("HAWSER_TASK_COUNT".into(), count.to_string());
        launch
    }

    /// Reads the content of [`JOB_FILE`].
    pub fn decode(file: &[u8]) -> Result<Self, Invalid> {
        let job = stored::Job::decode(file).map_err(|error| Invalid(format!("the job's file is damaged: {error}")))?;
        Ok(Self {
            count: job.count,
            retries: job.retries,
            shape: Convert::from_wire(job.shape)?,
            launch: Convert::from_wire(job.launch)?,
            terms: job.terms.map(Convert::from_wire).transpose()?.unwrap_or_default(),
        })
    }
}
