//! The job behind `hawser run`: some copies of one command, each run until it succeeds or has no retries left.

mod files;
mod master;
mod suspects;
mod tasks;

use hawser_api::{Convert, stored};
use hawser_model::{
    FileSource, Invalid, LaunchSpec, LocalFile, MasterSpec, Program, Resources, Shape, Submission, Upload, require,
};
use prost::Message;

pub use files::{Files, LargeFile};
pub use master::run_master;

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
}

fn upload_of(file: &LocalFile) -> Option<Upload> {
    if let FileSource::Shared(shared) = &file.source { crate::uploads::named_by(shared.upload_token()?) } else { None }
}

impl Job {
    /// Set the name, queue, priority, tags and key on the result.
    pub fn submission(&self) -> Result<Submission, Invalid> {
        require!((1..=MAX_TASKS).contains(&self.count), "a job has from 1 to {MAX_TASKS} tasks");
        require!(self.retries <= MAX_RETRIES, "a task has at most {MAX_RETRIES} retries");
        self.launch_of(self.count).validate()?;
        let job = stored::Job {
            count: self.count,
            retries: self.retries,
            shape: self.shape.to_wire(),
            launch: self.launch.to_wire(),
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
            uploads: self.launch.files.iter().filter_map(upload_of).collect(),
            ..Default::default()
        })
    }

    fn launch_of(&self, task: u32) -> LaunchSpec {
        let mut launch = self.launch.clone();
        launch.environment.insert("HAWSER_TASK_INDEX".into(), task.to_string());
        launch.environment.insert("HAWSER_TASK_COUNT".into(), self.count.to_string());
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
        })
    }
}
