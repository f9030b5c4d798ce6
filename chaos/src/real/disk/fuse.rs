//! The tree, as the kernel asks for it. The kernel is told to cache nothing, so a power cut leaves nothing stale.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::*;
use parking_lot::Mutex;

use super::tree::{Change, Content, Inode, Tree};

const NO_CACHE: Duration = Duration::ZERO;

pub(super) struct Mounted(pub Arc<Mutex<Tree>>);

fn attributes(tree: &Tree, inode: Inode) -> Result<FileAttr, Errno> {
    let (kind, size) = match tree.content(inode)? {
        Content::File(bytes) => (FileType::RegularFile, bytes.len() as u64),
        Content::Folder(_) => (FileType::Directory, 0),
    };
    let never = SystemTime::UNIX_EPOCH;
    Ok(FileAttr {
        ino: INodeNo(inode),
        size,
        blocks: size.div_ceil(512),
        atime: never,
        mtime: never,
        ctime: never,
        crtime: never,
        kind,
        perm: 0o700,
        nlink: 1,
        uid: rustix::process::getuid().as_raw(),
        gid: rustix::process::getgid().as_raw(),
        rdev: 0,
        blksize: 4096,
        flags: 0,
    })
}

/// Each kind of reply has an `error` of its own, with no trait between them.
macro_rules! answer {
    ($reply:ident, $result:expr, |$value:pat_param| $ok:expr) => {
        match $result {
            Ok($value) => $ok,
            Err(errno) => $reply.error(errno),
        }
    };
}

impl Mounted {
    fn entry(&self, reply: ReplyEntry, find: impl FnOnce(&mut Tree) -> Result<Inode, Errno>) {
        let mut tree = self.0.lock();
        answer!(reply, find(&mut tree).and_then(|inode| attributes(&tree, inode)), |it| reply.entry(
            &NO_CACHE,
            &it,
            Generation(0)
        ));
    }

    fn act(&self, reply: ReplyEmpty, action: impl FnOnce(&mut Tree) -> Result<(), Errno>) {
        answer!(reply, action(&mut self.0.lock()), |()| reply.ok());
    }
}

impl Filesystem for Mounted {
    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, |tree| tree.find(folder.0, name));
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        answer!(reply, attributes(&self.0.lock(), inode.0), |it| reply.attr(&NO_CACHE, &it));
    }

    fn setattr(&self, _: &Request, inode: INodeNo, changes: SetAttr, _: Option<FileHandle>, _: bool, reply: ReplyAttr) {
        let mut tree = self.0.lock();
        let resized = changes.size.map_or(Ok(()), |size| tree.change(inode.0, Change::Resize(size as usize)));
        answer!(reply, resized.and_then(|()| attributes(&tree, inode.0)), |it| reply.attr(&NO_CACHE, &it));
    }

    fn mkdir(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        _: Mode,
        _: Mode,
        _: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyEntry,
    ) {
        self.entry(reply, |tree| tree.create(folder.0, name, Content::Folder(BTreeMap::new())));
    }

    fn create(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        _: Mode,
        _: Mode,
        _: OpenFlags,
        _: bool,
        _: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyCreate,
    ) {
        let mut tree = self.0.lock();
        let created = tree.create(folder.0, name, Content::File(Vec::new())).inspect(|&inode| tree.open(inode));
        answer!(reply, created.and_then(|inode| attributes(&tree, inode)), |it| {
            reply.created(&NO_CACHE, &it, Generation(0), FileHandle(0), FopenFlags::FOPEN_DIRECT_IO)
        });
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.act(reply, |tree| tree.remove(folder.0, name));
    }

    fn rmdir(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.act(reply, |tree| tree.remove(folder.0, name));
    }

    fn rename(
        &self,
        _: &Request,
        from: INodeNo,
        name: &OsStr,
        to: INodeNo,
        new_name: &OsStr,
        _: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        self.act(reply, |tree| tree.rename(from.0, name, to.0, new_name));
    }

    fn open(&self, _: &Request, inode: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.0.lock().open(inode.0);
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn release(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.0.lock().close(inode.0);
        reply.ok();
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.0.lock().content(inode.0) {
            Ok(Content::File(bytes)) => {
                let rest = bytes.get(offset as usize..).unwrap_or_default();
                reply.data(&rest[..rest.len().min(size as usize)]);
            }
            Ok(Content::Folder(_)) => reply.error(Errno::EISDIR),
            Err(errno) => reply.error(errno),
        }
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let written = self.0.lock().change(inode.0, Change::Write(offset as usize, data.to_vec()));
        answer!(reply, written, |()| reply.written(data.len() as u32));
    }

    fn fsync(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.act(reply, |tree| tree.sync(inode.0));
    }

    /// It always claims room, so that a full disk comes as a surprise.
    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        reply.statfs(1 << 24, 1 << 24, 1 << 24, 0, 1 << 24, 4096, 255, 4096);
    }

    fn fsyncdir(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.act(reply, |tree| tree.sync(inode.0));
    }

    /// In order of inode, which is also the offset, so that removing one entry does not hide the next.
    fn readdir(&self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let tree = self.0.lock();
        let Ok(Content::Folder(entries)) = tree.content(inode.0) else { return reply.error(Errno::ENOTDIR) };
        for (&child, name) in
            BTreeMap::from_iter(entries.iter().map(|(name, child)| (*child, name))).range(offset + 1..)
        {
            if attributes(&tree, child).is_ok_and(|it| reply.add(it.ino, child, it.kind, name)) {
                break;
            }
        }
        reply.ok();
    }
}
