//! Unpacks a layer into the form that the overlay file system stacks.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use oci_client::manifest::OciDescriptor;
use rustix::fs::{CWD, FileType, Mode, XattrFlags};
use rustix::io::Errno;
use walkdir::WalkDir;

use super::source::Source;
use crate::cache;

/// A file of this name and another's says that the other has been removed.
const WHITEOUT: &[u8] = b".wh.";
/// After that, this says that all that the lower layers have in the folder has been.
const OPAQUE: &[u8] = b".wh..opq";

pub(super) fn fetch(cache: &Path, source: &Source, layer: &OciDescriptor) -> io::Result<(PathBuf, File)> {
    let (folder, hold) = cache::get(cache, &format!("{} {}", layer.digest, layer.media_type), |partial| {
        // So that no image can fill the disk, packed or unpacked.
        let room = rustix::fs::statvfs(partial).map(|it| it.f_bavail.saturating_mul(it.f_frsize) / 3)?;
        let blob = partial.join("blob");
        source.copy_blob(&layer.digest, room, File::create(&blob)?)?;
        let packed = BufReader::new(File::open(&blob)?);
        fs::remove_file(blob)?;
        let content: Box<dyn Read> = match layer.media_type.rsplit(['.', '+']).next() {
            Some("tar") => Box::new(packed),
            Some("gzip") => Box::new(MultiGzDecoder::new(packed)),
            Some("zstd") => Box::new(zstd::Decoder::with_buffer(packed)?),
            _ => return Err(io::Error::other(format!("layers of the type {} are not supported", layer.media_type))),
        };
        unpack(content, room, &partial.join("root"))
    })?;
    Ok((folder.join("root"), hold))
}

/// The library keeps every entry inside `root`, and makes no device.
fn unpack(content: impl Read, most_bytes: u64, root: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(content.take(most_bytes));
    archive.set_preserve_permissions(true);
    archive.set_preserve_ownerships(true);
    let unpacked = archive.unpack(root);
    if archive.into_inner().limit() == 0 {
        return Err(io::Error::other("a layer would take over a third of the room that is left"));
    }
    unpacked?;
    for entry in WalkDir::new(root).min_depth(1).contents_first(true).sort_by_file_name() {
        let entry = entry?;
        let Some(name) = entry.file_name().as_bytes().strip_prefix(WHITEOUT) else { continue };
        crate::local::remove(entry.path())?;
        let folder = entry.path().parent().unwrap_or(root);
        let marked = match name {
            OPAQUE => rustix::fs::lsetxattr(folder, "trusted.overlay.opaque", b"y", XattrFlags::empty()),
            _ => rustix::fs::mknodat(
                CWD,
                folder.join(OsStr::from_bytes(name)),
                FileType::CharacterDevice,
                Mode::empty(),
                0,
            ),
        };
        // A layer does not remove what it brings itself.
        marked.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
