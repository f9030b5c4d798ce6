//! This machine's folders, and those that it has mounted.

use std::fs::Metadata;
use std::io::{self, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use async_trait::async_trait;
use futures_util::StreamExt;
use hawser_model::{UnixMs, User};
use tokio::fs;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::{Content, Entry, Store, UNFINISHED, unless_absent};

const PIECE_BYTES: usize = 256 << 10;
/// Folders stay the writer's own, so that no user can plant a link in one. Only files are private.
const FOLDER_MODE: u32 = 0o755;

pub(crate) struct Local {
    pub owner: User,
}

fn entry(metadata: &Metadata) -> Entry {
    let modified = metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000;
    Entry { is_folder: metadata.is_dir(), modified: Some(UnixMs(modified as u64)) }
}

/// Whatever the umask is.
async fn make_folders(path: &Path) -> io::Result<()> {
    let missing = Vec::from_iter(path.ancestors().take_while(|it| !it.exists()));
    fs::create_dir_all(path).await?;
    for folder in missing {
        fs::set_permissions(folder, PermissionsExt::from_mode(FOLDER_MODE)).await?;
    }
    Ok(())
}

#[async_trait]
impl Store for Local {
    async fn entry(&self, path: &str) -> io::Result<Entry> {
        Ok(entry(&fs::metadata(path).await?))
    }

    async fn list(&self, folder: &str) -> io::Result<Vec<(String, Entry)>> {
        let list = async {
            let (mut entries, mut all) = (fs::read_dir(folder).await?, Vec::new());
            while let Some(it) = entries.next_entry().await? {
                let metadata = unless_absent(it.metadata().await.map(Some))?;
                all.extend(metadata.map(|metadata| (it.file_name().to_string_lossy().into_owned(), entry(&metadata))));
            }
            Ok(all)
        };
        unless_absent(list.await)
    }

    async fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Content> {
        let (mut file, range) = (fs::File::open(path).await?, range.unwrap_or(0..u64::MAX));
        file.seek(SeekFrom::Start(range.start)).await?;
        Ok(ReaderStream::with_capacity(file.take(range.end - range.start), PIECE_BYTES).boxed())
    }

    async fn write(&self, path: &str, mut content: Content) -> io::Result<()> {
        let folder = Path::new(path).parent().unwrap_or(Path::new("/"));
        make_folders(folder).await?;
        let (file, partial) = tempfile::Builder::new().suffix(UNFINISHED).tempfile_in(folder)?.into_parts();
        if nix::unistd::geteuid().is_root()
            && let Some(account) = nix::unistd::User::from_name(self.owner.as_str())?
        {
            std::os::unix::fs::fchown(&file, Some(account.uid.as_raw()), None)?;
        }
        let mut file = fs::File::from_std(file);
        while let Some(piece) = content.next().await {
            file.write_all(&piece?).await?;
        }
        file.flush().await?;
        file.sync_all().await?;
        partial.persist(path)?;
        fs::File::open(folder).await?.sync_all().await
    }

    async fn make_common_folder(&self, path: &str) -> io::Result<()> {
        make_folders(Path::new(path)).await
    }

    async fn remove(&self, path: &str) -> io::Result<()> {
        unless_absent(match fs::remove_file(path).await {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir(path).await,
            result => result,
        })
    }
}
