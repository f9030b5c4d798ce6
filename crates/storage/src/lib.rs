//! Files in HDFS, in S3, on the web and on this machine, behind one interface.
//! Uses only the credentials that it is given, and never looks for any. Knows no container and no cache.

mod hdfs;
mod local;
mod network;
mod s3;
mod web;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hawser_config::{Network, S3Settings};
use hawser_model::{Scheme, UnixMs, Url, User};
use tokio::io::AsyncWriteExt;

pub use network::use_ring;

/// Deeper than any real tree, and an end to one that a server makes up.
const DEEPEST: usize = 64;

pub type Content = BoxStream<'static, io::Result<Bytes>>;

/// On whose behalf a store is used.
#[derive(Clone)]
pub struct Access {
    /// HDFS is told this name. On this machine, root gives what it writes to the account of this name.
    pub user: User,
    /// Where HDFS's name services are described. Without it, `HADOOP_CONF_DIR`.
    pub hadoop_conf_dir: Option<PathBuf>,
    pub s3: S3Settings,
    /// Never called, whatever a URL or a redirect names.
    pub denied: Vec<Network>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub is_folder: bool,
    /// The web's files, and S3's folders, have none.
    pub modified: Option<UnixMs>,
}

/// Paths are absolute, and not escaped. What is not there gives [`io::ErrorKind::NotFound`].
#[async_trait]
pub trait Store: Send + Sync {
    async fn entry(&self, path: &str) -> io::Result<Entry>;

    /// By name. A folder that is not there has nothing.
    async fn list(&self, folder: &str) -> io::Result<Vec<(String, Entry)>>;

    /// The whole file, or a part of it that is not empty.
    async fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Content>;

    /// The file appears whole or not at all, with any folders that it needs, and other users cannot read it.
    async fn write(&self, path: &str, content: Content) -> io::Result<()>;

    /// Makes a folder in which every user can be given one, unless it is there.
    async fn make_common_folder(&self, path: &str) -> io::Result<()>;

    /// Removes a file or an empty folder, if it is there.
    async fn remove(&self, path: &str) -> io::Result<()>;
}

/// The store that holds `url`, in which its path is `url.path`.
pub async fn open(url: &Url, access: &Access) -> io::Result<Box<dyn Store>> {
    Ok(match url.kind().map_err(io::Error::other)? {
        Scheme::File => Box::new(local::Local { owner: access.user.clone() }),
        Scheme::Hdfs => Box::new(hdfs::Hdfs::open(url, access).await?),
        Scheme::S3 => Box::new(s3::S3::open(url, access)?),
        Scheme::Web => Box::new(web::Web::open(url, access)?),
    })
}

pub fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// Copies a file, or a folder with all that it holds, to a new one on this machine. `admit` is told of each piece
/// before it is written, and may refuse it.
pub async fn download(
    store: &dyn Store,
    (path, entry): (&str, Entry),
    target: &Path,
    mut admit: impl FnMut(u64) -> io::Result<()>,
) -> io::Result<()> {
    let mut left = vec![(path.to_owned(), entry, target.to_owned(), 0)];
    while let Some((path, entry, target, depth)) = left.pop() {
        admit(0)?;
        if entry.is_folder {
            tokio::fs::create_dir(&target).await?;
            for (name, entry) in store.list(&path).await? {
                if matches!(&*name, "" | "." | "..") || name.contains('/') || depth == DEEPEST {
                    return Err(io::Error::other(format!("{path} holds {name:?}, which cannot be a file here")));
                }
                left.push((join(&path, &name), entry, target.join(name), depth + 1));
            }
        } else {
            let (mut content, mut file) = (store.read(&path, None).await?, tokio::fs::File::create_new(target).await?);
            while let Some(piece) = content.next().await.transpose()? {
                admit(piece.len() as u64)?;
                file.write_all(&piece).await?;
            }
            file.flush().await?;
        }
    }
    Ok(())
}

fn unless_absent<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        result => result,
    }
}

/// Hadoop's readers pass over a name that ends so.
const UNFINISHED: &str = ".tmp";
