//! What masters can be told of the node's containers: those that run, and the latest to end.

use std::collections::{BTreeMap, VecDeque};

use hawser_model::{ContainerId, Exit, ExitCode, Resources};

use super::Standing;

/// A master asks about a container within seconds of its end, if at all.
const ENDED_KEPT: usize = 1000;

struct Entry {
    standing: Standing,
    version: u32,
    is_stopped_by_master: bool,
}

#[derive(Default)]
pub(super) struct Roster {
    entries: BTreeMap<ContainerId, Entry>,
    ended: VecDeque<ContainerId>,
}

impl Roster {
    pub fn add(&mut self, id: ContainerId, size: Resources) {
        self.entries
            .insert(id, Entry { standing: Standing { size, exit: None }, version: 0, is_stopped_by_master: false });
    }

    pub fn get(&self, id: ContainerId) -> Option<&Standing> {
        self.entries.get(&id).map(|entry| &entry.standing)
    }

    pub fn resize(&mut self, id: ContainerId, version: u32, size: Resources) {
        if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.version < version) {
            (entry.version, entry.standing.size) = (version, size);
        }
    }

    pub fn note_stop_by_master(&mut self, id: ContainerId) {
        self.entries.entry(id).and_modify(|entry| entry.is_stopped_by_master = true);
    }

    /// Gives the exit as it is to be reported: an executor knows only that it was told to stop, and not by whom.
    pub fn end(&mut self, id: ContainerId, mut exit: Exit) -> Exit {
        if let Some(entry) = self.entries.get_mut(&id) {
            if entry.is_stopped_by_master && exit.code == ExitCode::KILLED_BY_SERVER {
                exit = Exit::new(ExitCode::KILLED_BY_MASTER, "stopped by its master");
            }
            entry.standing.exit = Some(exit.clone());
            self.ended.push_back(id);
        }
        if self.ended.len() > ENDED_KEPT {
            self.ended.pop_front().and_then(|oldest| self.entries.remove(&oldest));
        }
        exit
    }
}
