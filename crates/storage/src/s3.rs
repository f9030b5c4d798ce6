//! One bucket of S3, or of a server that speaks its protocol.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use hawser_model::{UnixMs, Url};
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::buffered::BufWriter;
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path;
use object_store::{
    ClientOptions, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, StaticCredentialProvider,
};
use tokio::io::AsyncWriteExt;

use crate::network::Guard;
use crate::{Access, Content, Entry, Store, unless_absent};

const FOLDER: Entry = Entry { is_folder: true, modified: None };
const RETRY_FOR: Duration = Duration::from_secs(30);
/// Each holds 10 MiB of memory.
const PARTS_AT_ONCE: usize = 2;

pub(crate) struct S3(Arc<dyn ObjectStore>);

#[derive(Debug)]
struct Connector(reqwest::Client);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn failure(error: Error) -> io::Error {
    match error {
        Error::NotFound { .. } => io::Error::new(io::ErrorKind::NotFound, "there is no such key or bucket"),
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => io::Error::new(
            io::ErrorKind::PermissionDenied,
            "access is denied: the key is missing or wrong, or may not do this",
        ),
        error => io::Error::other(hawser_host::root_cause(&error)),
    }
}

fn key(path: &str) -> io::Result<Path> {
    Path::parse(path).map_err(io::Error::other)
}

fn file(object: &ObjectMeta) -> Entry {
    Entry { is_folder: false, modified: Some(UnixMs(object.last_modified.timestamp_millis() as u64)) }
}

impl S3 {
    pub fn open(url: &Url, access: &Access) -> io::Result<Self> {
        let is_plain = |name: &&str| name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
        let bucket = url.host.as_deref().filter(is_plain).ok_or_else(|| io::Error::other("it names no bucket"))?;
        let region = Some(access.s3.region.as_deref().unwrap_or("us-east-1")).filter(is_plain);
        let region = region.ok_or_else(|| io::Error::other("S3's region is not a name like us-east-1"))?;
        let endpoint = access.s3.endpoint.clone().unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let endpoint = url::Url::parse(&endpoint).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let endpoint = endpoint.ok_or_else(|| io::Error::other("S3's endpoint is not a URL like https://host"))?;
        let keys = access.s3.keys.clone().unwrap_or_default();
        // A provider is given even when nothing is signed. Without one the library would ask the cloud's metadata
        // service, and get the machine's own rights.
        let credentials = StaticCredentialProvider::new(AwsCredential {
            key_id: keys.id,
            secret_key: keys.secret.reveal().into(),
            token: keys.session.map(|it| it.reveal().into()),
        });
        let builder = AmazonS3Builder::new()
            .with_credentials(Arc::new(credentials))
            .with_skip_signature(access.s3.keys.is_none())
            .with_http_connector(Connector(Guard::new(access).client(&endpoint)?))
            .with_retry(RetryConfig { retry_timeout: RETRY_FOR, max_retries: 5, ..RetryConfig::default() })
            .with_endpoint(endpoint)
            .with_region(region)
            .with_bucket_name(bucket);
        Ok(Self(Arc::new(builder.build().map_err(failure)?)))
    }
}

#[async_trait]
impl Store for S3 {
    async fn entry(&self, path: &str) -> io::Result<Entry> {
        let found = match path.ends_with('/') {
            true => Err(io::Error::new(io::ErrorKind::NotFound, "no key begins so")),
            false => self.0.head(&key(path)?).await.map(|it| file(&it)).map_err(failure),
        };
        match found {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.list(path).await?.is_empty() => Ok(FOLDER),
            found => found,
        }
    }

    async fn list(&self, folder: &str) -> io::Result<Vec<(String, Entry)>> {
        let folder = key(folder)?;
        let found = self.0.list_with_delimiter(Some(&folder)).await.map_err(failure)?;
        let files = found.objects.iter().map(|it| (&it.location, file(it)));
        // Hadoop marks a folder with an empty object of the folder's own name.
        let all = found.common_prefixes.iter().map(|it| (it, FOLDER)).chain(files).filter(|(path, _)| **path != folder);
        Ok(all.filter_map(|(path, entry)| Some((path.filename()?.to_owned(), entry))).collect())
    }

    async fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Content> {
        let object = self.0.get_opts(&key(path)?, GetOptions::new().with_range(range)).await.map_err(failure)?;
        Ok(object.into_stream().map_err(failure).boxed())
    }

    async fn write(&self, path: &str, mut content: Content) -> io::Result<()> {
        let mut object = BufWriter::new(self.0.clone(), key(path)?).with_max_concurrency(PARTS_AT_ONCE);
        let sent = async {
            while let Some(piece) = content.next().await {
                object.put(piece?).await.map_err(failure)?;
            }
            Ok(())
        };
        if let Err(error) = sent.await {
            drop(object.abort().await);
            return Err(error);
        }
        object.shutdown().await
    }

    /// S3 has no folders of its own.
    async fn make_common_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    async fn remove(&self, path: &str) -> io::Result<()> {
        unless_absent(self.0.delete(&key(path)?).await.map_err(failure))
    }
}
