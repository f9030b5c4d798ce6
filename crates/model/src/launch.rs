//! What a container runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use bytes::Bytes;

use crate::limits::{LAUNCH_BYTES, TEXT_BYTES, check_length};
use crate::{HadoopLaunch, Invalid, SharedFile, require};

#[derive(Clone, PartialEq, Eq)]
pub enum Program {
    /// The first argument names it, by a path or through `PATH`. No shell is involved.
    Named,
    /// The node's own `hawser` binary, wherever that is installed.
    Hawser,
    /// The arguments are joined into a command, which is run as YARN runs it. Only Hadoop's clients send these.
    Hadoop(Box<HadoopLaunch>),
}

#[derive(Clone, PartialEq, Eq)]
pub enum FileSource {
    Inline(Bytes),
    /// An empty folder, which later files may fill.
    Folder,
    /// Linked from the node's cache. Hadoop's commands have no others.
    Shared(Box<SharedFile>),
}

/// Put in the container's working folder before it starts, and made executable.
#[derive(Clone, PartialEq, Eq)]
pub struct LocalFile {
    /// A relative path, with no `..` in it.
    pub name: String,
    pub source: FileSource,
}

#[derive(Clone, PartialEq, Eq)]
pub struct LaunchSpec {
    pub program: Program,
    pub arguments: Vec<Bytes>,
    pub environment: BTreeMap<String, String>,
    pub files: Vec<LocalFile>,
}

/// Any part may hold a secret, so none is printed.
impl fmt::Debug for LaunchSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LaunchSpec({} bytes)", self.bytes())
    }
}

impl LaunchSpec {
    pub fn command(arguments: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let arguments = arguments.into_iter().map(|argument| Bytes::copy_from_slice(argument.as_ref())).collect();
        Self { program: Program::Named, arguments, environment: BTreeMap::new(), files: Vec::new() }
    }

    pub fn hadoop(&self) -> Option<&HadoopLaunch> {
        match &self.program {
            Program::Hadoop(hadoop) => Some(hadoop),
            Program::Named | Program::Hawser => None,
        }
    }

    /// Each item counts for a few bytes besides its own, so that a million empty ones are not free.
    pub fn bytes(&self) -> usize {
        let files = self.files.iter().map(|file| match &file.source {
            FileSource::Inline(content) => file.name.len() + content.len(),
            FileSource::Folder => file.name.len(),
            FileSource::Shared(it) => file.name.len() + it.url.bytes() + it.pattern.as_ref().map_or(0, String::len),
        });
        let variables = self.environment.iter().map(|(name, value)| name.len() + value.len());
        let items = self.arguments.iter().map(Bytes::len).chain(variables).chain(files);
        items.chain(self.hadoop().map(HadoopLaunch::bytes)).map(|bytes| bytes + 8).sum()
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        self.validate_within(LAUNCH_BYTES)
    }

    /// As [`LaunchSpec::validate`], with room for the credential that the leader adds to a master's files.
    pub fn validate_at_node(&self) -> Result<(), Invalid> {
        self.validate_within(LAUNCH_BYTES + (64 << 10))
    }

    fn validate_within(&self, limit: usize) -> Result<(), Invalid> {
        check_length("the command, with its environment and inline files,", self.bytes(), limit)?;
        let is_hadoop = self.hadoop().is_some();
        require!(is_hadoop || self.arguments.first().is_some_and(|first| !first.is_empty()), "the command is empty");
        require!(!self.arguments.iter().any(|argument| argument.contains(&0)), "an argument holds a NUL byte");
        for (name, value) in &self.environment {
            require!(!name.is_empty() && !name.contains(['=', '\0']), "{name:?} cannot name an environment variable");
            require!(!value.contains('\0'), "the environment variable {name:?} holds a NUL byte");
        }
        let mut names = BTreeSet::new();
        for LocalFile { name, source } in &self.files {
            check_length("a file's name", name.len(), TEXT_BYTES)?;
            let stays_inside = name.split('/').all(|part| !matches!(part, "" | "." | "..") && !part.contains('\0'));
            require!(stays_inside, "{name:?} does not name a file inside the working folder");
            require!(names.insert(name), "two files are named {name:?}");
            require!(
                matches!(source, FileSource::Shared(_)) || !is_hadoop,
                "{name:?}: Hadoop's commands have only shared files"
            );
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cannot_be_named_out_of_the_working_folder() {
        for (name, is_valid) in [
            ("job.py", true),
            ("lib/job.py", true),
            ("lib/../../x", false),
            ("..", false),
            ("../x", false),
            ("/etc/x", false),
            ("", false),
        ] {
            let files = vec![LocalFile { name: name.into(), source: FileSource::Inline(Bytes::new()) }];
            assert_eq!(LaunchSpec { files, ..LaunchSpec::command(["true"]) }.validate().is_ok(), is_valid, "{name}");
        }
    }
}
