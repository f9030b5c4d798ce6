//! An application as it is submitted, and the words for how it stands.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::limits::{NAME_BYTES, TAGS, TEXT_BYTES, UPLOADS, check_length};
use crate::{ApplicationId, Invalid, LaunchSpec, Partition, QueuePath, Shape, Upload, require};

crate::words! {
    /// YARN's states. Its earlier ones never show, as an application is accepted by the entry that submits it.
    ApplicationState {
        /// No master has registered for the current attempt.
        Accepted = "ACCEPTED",
        Running = "RUNNING",
        /// Its master ended it, with a [`FinalStatus`] that says how it went.
        Finished = "FINISHED",
        /// Its master failed too often.
        Failed = "FAILED",
        Killed = "KILLED",
    }
}

impl ApplicationState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Accepted | Self::Running)
    }
}

crate::words! {
    FinalStatus { Undefined = "UNDEFINED", Succeeded = "SUCCEEDED", Failed = "FAILED", Killed = "KILLED", Ended = "ENDED" }
}

/// A master that the cluster runs, and runs again when it fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MasterSpec {
    pub shape: Shape,
    pub launch: LaunchSpec,
    /// Failures that are the cluster's doing do not count.
    pub max_attempts: u32,
    /// Whether containers outlive their master, and pass to the next.
    pub keep_containers: bool,
    /// Failures longer ago than this do not count either.
    pub failure_window: Option<Duration>,
}

impl MasterSpec {
    /// The file in a master's working folder that holds its credential. `HAWSER_CONFIG` names it.
    pub const CONFIG_FILE: &str = ".hawser-client.toml";
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submission {
    /// An id reserved beforehand. Submitting with it again gives the same application.
    pub id: Option<ApplicationId>,
    /// Submitting again with the same key, as the same user, gives the same application.
    pub key: Option<String>,
    pub name: String,
    /// As in `SPARK`.
    pub kind: String,
    pub queue: QueuePath,
    /// Higher is sooner.
    pub priority: i32,
    pub tags: BTreeSet<String>,
    /// `None` for an unmanaged master, which the submitter runs.
    pub master: Option<MasterSpec>,
    /// A container that the master will need. The submission is refused if no node could hold it.
    pub needs: Option<Shape>,
    /// If it will need several of those at once, how many. Its master is placed only where that leaves them room.
    pub needs_at_once: u32,
    /// The terms on which it will ask for them, so that only room that meets those counts.
    pub needs_terms: Option<crate::Terms>,
    /// It is killed this long after it was submitted.
    pub lifetime: Option<Duration>,
    /// Its master speaks Hadoop's protocols and not ours, so stock NodeManagers can run its containers too.
    pub is_hadoop: bool,
    /// For the asks of such a master that name none.
    pub default_partition: Option<Partition>,
    /// Files of its user that every server keeps until it has ended.
    pub uploads: BTreeSet<Upload>,
}

impl Submission {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_length("the application's name", self.name.len(), TEXT_BYTES)?;
        check_length("the application's type", self.kind.len(), NAME_BYTES)?;
        if let Some(key) = &self.key {
            require!(!key.is_empty(), "the key is empty");
            check_length("the key", key.len(), NAME_BYTES)?;
        }
        require!(self.tags.len() <= TAGS, "an application has at most {TAGS} tags");
        self.tags.iter().try_for_each(|tag| crate::terms::check_word("a tag", tag))?;
        require!(self.uploads.len() <= UPLOADS, "an application has at most {UPLOADS} uploads; put them in a folder");
        self.uploads.iter().try_for_each(|upload| Upload::check_size(upload.bytes))?;
        if let Some(master) = &self.master {
            require!(master.max_attempts > 0, "a master needs at least one attempt");
            master.shape.size.validate()?;
            master.launch.validate()?;
            require!(
                master.launch.hadoop().is_some() == self.is_hadoop,
                "Hadoop's commands are for Hadoop's applications, which have no others"
            );
            let reserved = MasterSpec::CONFIG_FILE;
            require!(
                master.launch.files.iter().all(|file| file.name != reserved),
                "the file name {reserved} is reserved"
            );
        }
        self.needs_terms.iter().try_for_each(crate::Terms::validate)?;
        self.needs.iter().try_for_each(|shape| shape.size.validate())
    }
}

/// Where a master says that it can be reached. Any part may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MasterEndpoint {
    pub host: String,
    pub port: u32,
    pub tracking_url: String,
}

impl MasterEndpoint {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_length("the master's host", self.host.len(), NAME_BYTES)?;
        check_length("the tracking URL", self.tracking_url.len(), TEXT_BYTES)
    }
}
