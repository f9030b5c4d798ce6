//! The servers that a cluster has gained since a client's file was written, kept for that client's next start.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use hawser_config::{Address, write_private};

pub(super) struct Memory {
    file: PathBuf,
    configured: BTreeSet<String>,
    pub further: BTreeSet<String>,
}

impl Memory {
    /// It only saves editing the client's file, so one that cannot be read or written is done without.
    pub fn open(file: PathBuf, configured: &[Address]) -> Self {
        let text = fs::read_to_string(&file).unwrap_or_default();
        let further = text.lines().filter(|line| line.parse::<Address>().is_ok()).map(String::from).collect();
        Self { file, configured: configured.iter().map(ToString::to_string).collect(), further }
    }

    pub fn keep(&mut self, members: impl Iterator<Item = String>) {
        let further = members.filter(|address| !self.configured.contains(address)).collect();
        if std::mem::replace(&mut self.further, further) != self.further {
            let text = String::from_iter(self.further.iter().map(|address| format!("{address}\n")));
            let made = self.file.parent().map_or(Ok(()), |it| DirBuilder::new().recursive(true).mode(0o700).create(it));
            if let Err(error) = made.and_then(|()| write_private(&self.file, text.as_bytes())) {
                tracing::warn!(%error, file = %self.file.display(), "cannot keep the addresses of new servers");
            }
        }
    }
}
