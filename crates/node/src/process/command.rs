//! Makes a container's working folder, and the command that is to run in it. All this has only the rights of the
//! container's account.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use hawser_api::{Convert, stored};
use hawser_model::{LaunchSpec, Program};
use rustix::io::Errno;
use rustix::process::Pid;

use super::enclosure::{Enclosure, Outputs};
use super::localize::{link_tree, localize};
use super::{hadoop, rights};
use crate::fetch::{Fetched, fetch};

pub(super) struct Prepared {
    pub launch: LaunchSpec,
    command: Command,
    /// As its user knows it.
    program: PathBuf,
    _shared_files: Vec<Fetched>,
}

impl Prepared {
    pub fn new(work: &Path, supervision: &stored::Supervision) -> io::Result<Self> {
        let launch = LaunchSpec::from_wire(supervision.launch.clone()).map_err(io::Error::other)?;
        let mut arguments = launch.arguments.iter().map(|argument| OsStr::from_bytes(argument));
        let account = rustix::process::geteuid();
        let fetched = fetch(supervision, &launch, |worker| rights::as_agent(|| rights::spawn_as(account, worker)))?;
        let (command, program, _shared_files) = match &launch.program {
            Program::Hadoop(details) => {
                let command = hadoop::prepare(supervision, &launch, details, &fetched)?;
                let program = command.get_program().into();
                (command, program, fetched)
            }
            native => {
                std::env::set_current_dir(work)?;
                for file in &launch.files {
                    localize(file, work)
                        .map_err(|error| io::Error::other(format!("cannot fetch the file {:?}: {error}", file.name)))?;
                }
                for it in fetched {
                    link_tree(&it.copy, &work.join(&it.name)).map_err(|error| it.blame(error))?;
                }
                let (program, name) = match native {
                    Program::Hawser => (OsStr::new("/proc/self/exe"), OsStr::from_bytes(&supervision.hawser_path)),
                    _ => arguments.next().map(|name| (name, name)).unwrap_or_default(),
                };
                let mut command = Command::new(program);
                command.arg0(name).args(arguments).env_clear().envs(&launch.environment).current_dir(work);
                (command, name.into(), Vec::new())
            }
        };
        Ok(Self { launch, command, program, _shared_files })
    }

    pub fn spawn(&mut self, enclosure: &mut dyn Enclosure, outputs: &Outputs) -> io::Result<Pid> {
        enclosure.spawn(&mut self.command, outputs).map_err(|error| match error.raw_os_error() {
            Some(_) => {
                let cause = why_unrunnable(&self.program, &self.launch, &error);
                io::Error::other(format!("cannot run {:?}: {cause}", self.program))
            }
            None => error,
        })
    }
}

/// The kernel says "no such file" of a script that is there, when it is the script's interpreter that is not; and
/// "permission denied" of a program that is nowhere, when one folder on PATH cannot be searched.
fn why_unrunnable(name: &Path, launch: &LaunchSpec, error: &io::Error) -> String {
    let mut on_path =
        launch.environment.get("PATH").into_iter().flat_map(std::env::split_paths).map(|folder| folder.join(name));
    let program = match name.as_os_str().as_bytes().contains(&b'/') {
        true => name.to_owned(),
        false => match on_path.find(|path| path.is_file()) {
            Some(found) => found,
            None if name.is_file() => {
                return format!("it is not on PATH; the file of that name is ./{}", name.display());
            }
            None => return "No such file on the node's PATH".into(),
        },
    };
    let mut start = Vec::new();
    if !program.is_file() || File::open(program).and_then(|file| file.take(256).read_to_end(&mut start)).is_err() {
        return error.to_string();
    }
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    match (Errno::from_io_error(error), first_line.strip_prefix(b"#!")) {
        (Some(Errno::NOENT), Some([.., b'\r'])) => "its lines end in CRLF, as on Windows; save it with LF".into(),
        (Some(Errno::NOENT), Some(interpreter)) => {
            format!("its interpreter, {}, is not on this node", interpreter.trim_ascii().escape_ascii())
        }
        (Some(Errno::NOEXEC), None) => "it is not a program for this machine, and does not begin with #!".into(),
        _ => error.to_string(),
    }
}
