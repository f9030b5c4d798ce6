//! A container's folder, which is all that its agent and its supervisor share.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hawser_api::{Convert, pb, stored};
use hawser_model::{ContainerId, Exit};
use prost::Message;
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;

use crate::local::remove;

const WORK: &str = "work";
const LAUNCH: &str = "launch";
const CONTROL: &str = "control";
const EXIT: &str = "exit";
/// An empty file, which is there until all that must be fetched has been.
const FETCHING: &str = "fetching";

#[derive(Clone)]
pub(super) struct ContainerFolder(pub PathBuf);

impl ContainerFolder {
    pub fn list(containers: &Path) -> io::Result<Vec<(ContainerId, Self)>> {
        let entries: Vec<_> = fs::read_dir(containers)?.collect::<io::Result<_>>()?;
        Ok(entries
            .into_iter()
            .filter_map(|it| Some((it.file_name().to_str()?.parse().ok()?, Self(it.path()))))
            .collect())
    }

    /// The container's working folder, which is on one of the disks.
    pub fn work(&self) -> io::Result<PathBuf> {
        fs::read_link(self.0.join(WORK))
    }

    /// Gives the supervisor's end of the control pipe. It is open for writing too, so that it never reads as ended.
    pub fn create(&self, supervision: &stored::Supervision, work: &Path) -> io::Result<File> {
        fs::create_dir(&self.0)?;
        std::os::unix::fs::symlink(work, self.0.join(WORK))?;
        fs::write(self.0.join(LAUNCH), supervision.encode_to_vec())?;
        // Its room is taken now, so that a disk that fills up cannot lose the exit. These bytes read as none.
        fs::write(self.0.join(EXIT), [0xff; 64])?;
        if supervision.fetch.is_some() || supervision.image.is_some() {
            File::create(self.0.join(FETCHING))?;
        }
        rustix::fs::mkfifoat(CWD, self.0.join(CONTROL), Mode::RUSR | Mode::WUSR)?;
        File::options().read(true).write(true).open(self.0.join(CONTROL))
    }

    pub fn is_fetching(&self) -> bool {
        self.0.join(FETCHING).exists()
    }

    pub fn note_fetched(&self) -> io::Result<()> {
        remove(&self.0.join(FETCHING))
    }

    pub fn read_supervision(&self) -> io::Result<stored::Supervision> {
        Ok(stored::Supervision::decode(&*fs::read(self.0.join(LAUNCH))?)?)
    }

    /// The agent's end of the control pipe, or `None` if no supervisor holds the other.
    pub fn open_control(&self) -> io::Result<Option<File>> {
        match rustix::fs::open(self.0.join(CONTROL), OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
        {
            Ok(control) => Ok(Some(control.into())),
            Err(Errno::NXIO | Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn write_exit(&self, exit: &Exit) -> io::Result<()> {
        let exit = Convert::<pb::Exit>::to_wire(exit).encode_length_delimited_to_vec();
        File::options().write(true).open(self.0.join(EXIT))?.write_all(&exit)
    }

    /// Its length comes first, so one that a crash cut short, or left empty, reads as none.
    pub fn read_exit(&self) -> io::Result<Option<Exit>> {
        match fs::read(self.0.join(EXIT)) {
            Ok(bytes) => {
                Ok(pb::Exit::decode_length_delimited(&*bytes).ok().and_then(|exit| Exit::from_wire(exit).ok()))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// What the container has on a disk goes too. A disk that has failed keeps it, and must not stop the node.
    pub fn remove(&self) -> io::Result<()> {
        let image = self.read_supervision().ok().and_then(|it| it.image);
        for folder in self.work().into_iter().chain(image.map(|it| it.bundle_folder.into())) {
            if let Err(error) = remove(&folder) {
                tracing::warn!(folder = %folder.display(), %error, "cannot remove a container's files");
            }
        }
        remove(&self.0)
    }
}
