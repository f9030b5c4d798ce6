//! HDFS, by its own protocol. A name service's NameNodes are tried in turn, as Hadoop's client tries them.

use std::io;
use std::ops::Range;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use hawser_model::{UnixMs, Url};
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};

use crate::network::Guard;
use crate::{Access, Content, Entry, Store, UNFINISHED, unless_absent};

const USUAL_PORT: u32 = 8020;

pub(crate) struct Hdfs(Client);

fn failure(error: HdfsError) -> io::Error {
    let kind = match error {
        HdfsError::FileNotFound(_) => io::ErrorKind::NotFound,
        HdfsError::PermissionDenied(_) => io::ErrorKind::PermissionDenied,
        _ => io::ErrorKind::Other,
    };
    // A Java stack trace follows the first line.
    io::Error::new(kind, error.to_string().lines().next().unwrap_or_default())
}

fn entry(status: &FileStatus) -> Entry {
    Entry { is_folder: status.isdir, modified: Some(UnixMs(status.modification_time)) }
}

impl Hdfs {
    pub async fn open(url: &Url, access: &Access) -> io::Result<Self> {
        let conf_dir = access.hadoop_conf_dir.as_ref().map(|it| it.to_string_lossy().into_owned());
        let mut root = Url { path: "/".into(), ..url.clone() };
        if let (Some(host), false) = (&url.host, url.scheme.as_deref() == Some("viewfs")) {
            let site = hadoop_native::config::Configuration::new_async(conf_dir.clone(), None).await;
            let site = site.map_err(|error| io::Error::other(format!("the node's Hadoop settings: {error}")))?;
            if site.get(&format!("dfs.ha.namenodes.{host}")).is_some() {
                root.port = None;
            } else if let Some(address) = site.get(&format!("dfs.namenode.rpc-address.{host}")) {
                root = format!("hdfs://{address}/").parse().map_err(io::Error::other)?;
            } else {
                Guard::new(access).resolve(host).await?;
                root.port = root.port.or(Some(USUAL_PORT));
            }
        }
        let builder = ClientBuilder::new().with_url(root.to_string()).with_user(access.user.as_str());
        let builder = conf_dir.into_iter().fold(builder, ClientBuilder::with_config_dir);
        builder.build_async().await.map(Self).map_err(failure)
    }
}

#[async_trait]
impl Store for Hdfs {
    async fn entry(&self, path: &str) -> io::Result<Entry> {
        Ok(entry(&self.0.get_file_info(path).await.map_err(failure)?))
    }

    async fn list(&self, folder: &str) -> io::Result<Vec<(String, Entry)>> {
        let all = unless_absent(self.0.list_status(folder, false).await.map_err(failure))?;
        Ok(all.iter().map(|it| (it.path.rsplit('/').next().unwrap_or_default().to_owned(), entry(it))).collect())
    }

    async fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Content> {
        let file = self.0.read(path).await.map_err(failure)?;
        let (length, range) = (file.file_length() as u64, range.unwrap_or(0..u64::MAX));
        let (start, end) = (range.start.min(length), range.end.min(length));
        Ok(file.read_range_stream(start as usize, (end - start) as usize).map_err(failure).boxed())
    }

    async fn write(&self, path: &str, mut content: Content) -> io::Result<()> {
        let (folder, partial) = (path.rsplit_once('/').unwrap_or_default().0, format!("{path}{UNFINISHED}"));
        // As in YARN, the group is that of the folder above, which is how a site lets its history server read.
        self.0.mkdirs(&format!("{folder}/"), 0o770, true).await.map_err(failure)?;
        let options = WriteOptions::default().permission(0o640).overwrite(true);
        let mut file = self.0.create(&partial, options).await.map_err(failure)?;
        while let Some(piece) = content.next().await {
            file.write_bytes(piece?).await.map_err(failure)?;
        }
        file.close().await.map_err(failure)?;
        self.0.rename(&partial, path, true).await.map_err(failure)
    }

    async fn make_common_folder(&self, path: &str) -> io::Result<()> {
        if unless_absent(self.entry(path).await)?.is_folder {
            return Ok(());
        }
        self.0.mkdirs(path, 0o755, true).await.map_err(failure)?;
        self.0.set_permission(path, 0o1777).await.map_err(failure)
    }

    async fn remove(&self, path: &str) -> io::Result<()> {
        self.0.delete(path, false).await.map(drop).map_err(failure)
    }
}
