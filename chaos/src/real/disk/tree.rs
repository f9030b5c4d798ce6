//! Files and folders, each as it is now, as it is on the disk, and as the changes between the two.
//!
//! It promises no more than POSIX does. A file's sync does not save its name, and a folder's does not save its files.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;

use fuser::Errno;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub(super) type Inode = u64;
pub(super) const ROOT: Inode = 1;
/// A write tears between sectors.
const SECTOR: usize = 512;
/// Past this many changes the oldest reaches the disk by itself, as writeback would have taken it there.
const UNSYNCED: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Content {
    File(Vec<u8>),
    Folder(BTreeMap<OsString, Inode>),
}

#[derive(Clone)]
pub(super) enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
    /// Made together or not at all, as by a rename.
    Names(Vec<(OsString, Option<Inode>)>),
}

impl Content {
    fn apply(&mut self, change: &Change) {
        match (self, change) {
            (Self::File(bytes), Change::Write(offset, data)) => {
                bytes.resize(bytes.len().max(offset + data.len()), 0);
                bytes[*offset..][..data.len()].copy_from_slice(data);
            }
            (Self::File(bytes), Change::Resize(length)) => bytes.resize(*length, 0),
            (Self::Folder(entries), Change::Names(names)) => names.iter().for_each(|(name, inode)| {
                let _ = match inode {
                    Some(inode) => entries.insert(name.clone(), *inode),
                    None => entries.remove(name),
                };
            }),
            (Self::File(_), Change::Names(_)) | (Self::Folder(_), Change::Write(..) | Change::Resize(_)) => {}
        }
    }

    fn children(&self) -> impl Iterator<Item = Inode> {
        if let Self::Folder(entries) = self { Some(entries.values().copied()) } else { None }.into_iter().flatten()
    }
}

struct Node {
    now: Content,
    durable: Content,
    unsynced: VecDeque<Change>,
    opened: u64,
}

pub(super) struct Tree {
    nodes: BTreeMap<Inode, Node>,
    last: Inode,
    random: Xoshiro256PlusPlus,
    pub is_dark: bool,
    pub is_full: bool,
}

impl Tree {
    pub fn new(seed: u64) -> Self {
        let mut tree = Self {
            nodes: BTreeMap::new(),
            last: 0,
            random: SeedableRng::seed_from_u64(seed),
            is_dark: false,
            is_full: false,
        };
        tree.add(Content::Folder(BTreeMap::new()));
        tree
    }

    /// Copies a real folder in, as if it had all been synced.
    pub fn load(&mut self, into: Inode, folder: &Path) -> io::Result<()> {
        let failed = |errno: Errno| io::Error::from_raw_os_error(errno.code());
        for entry in std::fs::read_dir(folder)? {
            let path = entry?.path();
            let content =
                if path.is_dir() { Content::Folder(BTreeMap::new()) } else { Content::File(std::fs::read(&path)?) };
            let inode = self.create(into, path.file_name().unwrap_or_default(), content).map_err(failed)?;
            if path.is_dir() {
                self.load(inode, &path)?;
            }
        }
        self.sync(into).map_err(failed)
    }

    fn add(&mut self, content: Content) -> Inode {
        self.last += 1;
        self.nodes
            .insert(self.last, Node { now: content.clone(), durable: content, unsynced: VecDeque::new(), opened: 0 });
        self.last
    }

    pub fn content(&self, inode: Inode) -> Result<&Content, Errno> {
        self.nodes.get(&inode).map(|node| &node.now).ok_or(Errno::ENOENT)
    }

    pub fn find(&self, folder: Inode, name: &OsStr) -> Result<Inode, Errno> {
        match self.content(folder)? {
            Content::Folder(entries) => entries.get(name).copied().ok_or(Errno::ENOENT),
            Content::File(_) => Err(Errno::ENOTDIR),
        }
    }

    fn writable(&mut self, inode: Inode) -> Result<&mut Node, Errno> {
        if self.is_dark { Err(Errno::EIO) } else { self.nodes.get_mut(&inode).ok_or(Errno::ENOENT) }
    }

    pub fn change(&mut self, inode: Inode, change: Change) -> Result<(), Errno> {
        if self.is_full && matches!(change, Change::Write(..)) {
            return Err(Errno::ENOSPC);
        }
        let node = self.writable(inode)?;
        node.now.apply(&change);
        node.unsynced.push_back(change);
        let excess = node.unsynced.len().saturating_sub(UNSYNCED);
        node.unsynced.drain(..excess).for_each(|oldest| node.durable.apply(&oldest));
        Ok(())
    }

    pub fn create(&mut self, folder: Inode, name: &OsStr, content: Content) -> Result<Inode, Errno> {
        if self.find(folder, name).is_ok() {
            return Err(Errno::EEXIST);
        }
        let inode = self.add(content);
        self.change(folder, Change::Names(vec![(name.into(), Some(inode))])).map(|()| inode)
    }

    pub fn remove(&mut self, folder: Inode, name: &OsStr) -> Result<(), Errno> {
        if self.content(self.find(folder, name)?)?.children().next().is_some() {
            return Err(Errno::ENOTEMPTY);
        }
        self.change(folder, Change::Names(vec![(name.into(), None)]))
    }

    pub fn rename(&mut self, from: Inode, name: &OsStr, to: Inode, new_name: &OsStr) -> Result<(), Errno> {
        let (leaves, arrives) = ((name.to_owned(), None), (new_name.to_owned(), Some(self.find(from, name)?)));
        if from == to {
            return self.change(from, Change::Names(vec![leaves, arrives]));
        }
        self.change(to, Change::Names(vec![arrives]))?;
        // The old name goes for good at once: no file system leaves one file under both.
        self.change(from, Change::Names(vec![leaves])).and_then(|()| self.sync(from))
    }

    pub fn sync(&mut self, inode: Inode) -> Result<(), Errno> {
        let node = self.writable(inode)?;
        node.unsynced.drain(..).for_each(|change| node.durable.apply(&change));
        Ok(())
    }

    pub fn open(&mut self, inode: Inode) {
        self.nodes.entry(inode).and_modify(|node| node.opened += 1);
    }

    /// Also frees what no name leads to, now or after a power cut.
    pub fn close(&mut self, inode: Inode) {
        self.nodes.entry(inode).and_modify(|node| node.opened -= 1);
        let mut named = BTreeSet::from([ROOT]);
        for node in self.nodes.values() {
            let pending = node
                .unsynced
                .iter()
                .filter_map(|change| if let Change::Names(names) = change { Some(names) } else { None });
            named.extend(
                node.now
                    .children()
                    .chain(node.durable.children())
                    .chain(pending.flatten().filter_map(|(_, inode)| *inode)),
            );
        }
        self.nodes.retain(|inode, node| node.opened > 0 || named.contains(inode));
    }

    /// After a power cut. A folder keeps its changes up to some point. A file keeps any of its sectors.
    pub fn settle(&mut self) {
        let random = &mut self.random;
        let survival = [0.0, 0.5, 0.9][random.random_range(0..3)];
        for node in self.nodes.values_mut() {
            for change in node.unsynced.drain(..) {
                let survives = random.random_bool(survival);
                match &change {
                    Change::Write(offset, data) if survives && random.random_bool(0.5) => {
                        let starts = std::iter::once(*offset)
                            .chain((offset + 1..offset + data.len()).filter(|at| at % SECTOR == 0));
                        for start in starts.filter(|_| random.random_bool(0.5)) {
                            let end = (start + 1).next_multiple_of(SECTOR).min(offset + data.len());
                            node.durable.apply(&Change::Write(start, data[start - offset..end - offset].to_vec()));
                        }
                    }
                    _ if survives => node.durable.apply(&change),
                    Change::Names(_) => break,
                    Change::Write(..) | Change::Resize(_) => {}
                }
            }
            node.now = node.durable.clone();
        }
        self.is_dark = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_keeps_what_was_synced_and_may_drop_or_tear_the_rest() {
        let mut outcomes = BTreeSet::new();
        for seed in 0..100 {
            let mut tree = Tree::new(seed);
            let [kept, nameless] = ["kept", "nameless"].map(|name| {
                let file = tree.create(ROOT, name.as_ref(), Content::File(Vec::new())).unwrap();
                tree.change(file, Change::Write(0, vec![1; SECTOR])).and(tree.sync(file)).unwrap();
                (name == "kept").then(|| tree.sync(ROOT));
                file
            });
            tree.change(kept, Change::Write(SECTOR, vec![2; 2 * SECTOR])).unwrap();
            tree.is_dark = true;
            assert_eq!(tree.sync(kept), Err(Errno::EIO));
            tree.settle();
            let Ok(Content::File(bytes)) = tree.content(tree.find(ROOT, "kept".as_ref()).unwrap()) else { panic!() };
            outcomes.insert((
                Vec::from_iter(bytes.iter().copied().step_by(SECTOR)),
                tree.find(ROOT, "nameless".as_ref()) == Ok(nameless),
            ));
        }
        let sectors = BTreeSet::from_iter(outcomes.iter().map(|(sectors, _)| sectors.clone()));
        assert_eq!(sectors, BTreeSet::from([vec![1], vec![1, 2], vec![1, 0, 2], vec![1, 2, 2]]));
        assert_eq!(BTreeSet::from_iter(outcomes.iter().map(|(_, has_name)| has_name)).len(), 2);
    }
}
