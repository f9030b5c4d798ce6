//! The store to which every node collects its logs, laid out as YARN lays it out.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use hawser_api::{Convert, stored};
use hawser_config::{LogStoreSettings, NodeConfig};
use hawser_hadoop_wire::collected;
use hawser_host::Host;
use hawser_model::{ApplicationId, ContainerId, UnixMs, User};
use hawser_storage::{Access, Content, Store, join};
use prost::Message;

/// Whose name HDFS is told for what belongs to no application.
const OWN_USER: &str = "hawser";
/// Its time says when any node last removed old logs, so that one node does what all would.
const SWEPT: &str = ".hawser-swept";
const SWEEP_AT_MOST_EVERY: Duration = Duration::from_secs(3600);

pub(crate) struct LogStore {
    pub settings: LogStoreSettings,
    access: Access,
}

/// A stretch of a log, and where it is in the store.
pub(super) struct Stretch {
    pub in_log: Range<u64>,
    path: String,
    position: u64,
}

/// All that one node has collected of one application.
pub(super) struct Collection {
    store: Box<dyn Store>,
    /// By container and name, each in order.
    pub logs: BTreeMap<(ContainerId, String), Vec<Stretch>>,
    /// None of its containers was running there when the node last collected.
    pub is_whole: bool,
}

impl Collection {
    /// `part` is of the log, and within the stretch.
    pub async fn read(&self, stretch: &Stretch, part: Range<u64>) -> io::Result<Content> {
        let start = stretch.position.saturating_add(part.start - stretch.in_log.start);
        self.store.read(&stretch.path, Some(start..start.saturating_add(part.end - part.start))).await
    }
}

pub(super) async fn gather(content: Content) -> io::Result<Vec<u8>> {
    content.map_ok(Vec::from).try_concat().await
}

impl LogStore {
    pub fn new(config: &NodeConfig) -> Option<Self> {
        let access = Access {
            user: OWN_USER.parse().ok()?,
            hadoop_conf_dir: config.hadoop.conf_dir_in_effect(),
            s3: config.storage.s3.clone(),
            denied: config.storage.denied_networks.clone(),
        };
        Some(Self { settings: config.storage.log_store.clone()?, access })
    }

    /// Logs are written, read and removed as their owner, so HDFS needs no account that can read everything.
    async fn open_as(&self, user: &User) -> io::Result<Box<dyn Store>> {
        hawser_storage::open(&self.settings.url, &Access { user: user.clone(), ..self.access.clone() }).await
    }

    fn folder(&self, user: &User, application: ApplicationId) -> io::Result<String> {
        Ok(join(&self.settings.url.path, &collected::folder(user, application).map_err(io::Error::other)?))
    }

    pub(super) async fn write(&self, user: &User, id: ApplicationId, name: &str, content: Content) -> io::Result<()> {
        self.open_as(&self.access.user).await?.make_common_folder(&self.settings.url.path).await?;
        self.open_as(user).await?.write(&join(&self.folder(user, id)?, name), content).await
    }

    /// `None` if the node at this address has collected nothing.
    pub(super) async fn collection(
        &self,
        user: &User,
        id: ApplicationId,
        node: &str,
    ) -> io::Result<Option<Collection>> {
        let (store, folder, prefix) = (self.open_as(user).await?, self.folder(user, id)?, collected::file_prefix(node));
        let names = store.list(&folder).await?.into_iter().map(|(name, _)| name);
        let files = BTreeMap::from_iter(
            names.filter_map(|name| Some((name.strip_prefix(&prefix)?.parse::<u64>().ok()?, join(&folder, &name)))),
        );
        let mut collection = Collection { store, logs: BTreeMap::new(), is_whole: false };
        for path in files.values() {
            let read = async |range| gather(collection.store.read(path, Some(range)).await?).await;
            let head = read(0..collected::HEAD_BYTES).await?;
            let body = collected::HEAD_BYTES + collected::index_length(&head).map_err(io::Error::other)?;
            let index = stored::CollectedIndex::decode(&*read(collected::HEAD_BYTES..body).await?)?;
            collection.is_whole = !index.has_more;
            for it in index.pieces {
                let container = ContainerId::from_wire(it.container).map_err(io::Error::other)?;
                let (in_log, position) =
                    (it.offset..it.offset.saturating_add(it.length), it.position.saturating_add(body));
                let stretch = Stretch { in_log, path: path.clone(), position };
                collection.logs.entry((container, it.name)).or_default().push(stretch);
            }
        }
        Ok((!files.is_empty()).then_some(collection))
    }

    pub(super) async fn sweep_regularly(&self, host: &Host) {
        let period = (self.settings.retention / 2).min(SWEEP_AT_MOST_EVERY);
        loop {
            // At random, so that nodes that started together do not all find it due.
            tokio::time::sleep(period.mul_f64(0.5 + (host.random_u64() % 1000) as f64 / 1000.0)).await;
            let ago = |duration: Duration| UnixMs(host.unix_ms().saturating_sub(duration.as_millis() as u64));
            if let Err(error) = self.sweep(ago(period), ago(self.settings.retention)).await {
                tracing::warn!(store = %self.settings.url, %error, "cannot remove old logs from the store");
            }
        }
    }

    async fn sweep(&self, unless_since: UnixMs, cutoff: UnixMs) -> io::Result<()> {
        let (store, root) = (self.open_as(&self.access.user).await?, &self.settings.url.path);
        let found = store.list(root).await?;
        if found.is_empty() || found.iter().any(|(name, it)| name == SWEPT && it.modified > Some(unless_since)) {
            return Ok(());
        }
        store.write(&join(root, SWEPT), futures_util::stream::empty().boxed()).await?;
        let mut result = Ok(());
        for user in found.iter().filter(|(_, it)| it.is_folder).filter_map(|(name, _)| name.parse().ok()) {
            result = result.and(self.sweep_user(&user, cutoff).await);
        }
        result
    }

    /// Removes only what is where collected logs are.
    async fn sweep_user(&self, user: &User, cutoff: UnixMs) -> io::Result<()> {
        let store = self.open_as(user).await?;
        let buckets = join(&join(&self.settings.url.path, user.as_str()), collected::BUCKETS);
        for (bucket, _) in store.list(&buckets).await?.into_iter().filter(|(_, it)| it.is_folder) {
            let bucket = join(&buckets, &bucket);
            let applications = store.list(&bucket).await?.into_iter();
            for (name, _) in applications.filter(|(name, it)| it.is_folder && name.parse::<ApplicationId>().is_ok()) {
                let folder = join(&bucket, &name);
                let (old, kept): (Vec<_>, Vec<_>) = (store.list(&folder).await?.into_iter())
                    .partition(|(_, it)| !it.is_folder && it.modified.is_some_and(|at| at < cutoff));
                for (name, _) in &old {
                    store.remove(&join(&folder, name)).await?;
                }
                if kept.is_empty() && !old.is_empty() {
                    // It fails, as it should, if a node has just written there.
                    drop(store.remove(&folder).await);
                }
            }
        }
        Ok(())
    }
}
