//! The process that fetches what one container finds missing in the cache.
//!
//! It has its container's rights, and nothing of the agent's. The memory that it needs goes when it does.

use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc;

use hawser_api::{Convert, stored};
use hawser_config::{S3Keys, S3Settings};
use hawser_model::{Mebibytes, Scheme, SharedFile};
use hawser_storage::{Access, Entry};
use parking_lot::Mutex;
use prost::Message;

use super::unpack::{Room, bring, is_archive, seal};
use super::{blame, name_in_cache, path_of, upload};
use crate::cache;

const AT_ONCE: usize = 8;

/// Reads its job from standard input, and gives up when that closes, as it does when the supervisor ends.
pub fn fetch_files() -> io::Result<()> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length)?;
    let mut job = vec![0; u32::from_le_bytes(length) as usize];
    io::stdin().read_exact(&mut job)?;
    let stored::FetchJob { settings, files } = stored::FetchJob::decode(&*job)?;
    let settings = settings.unwrap_or_default();
    let (access, limit) = (access(&settings)?, Mebibytes(settings.cache_size_mb));

    let (count, (results, outcomes)) = (files.len(), mpsc::channel());
    let files = std::sync::Arc::new(Mutex::new(files.into_iter()));
    for _ in 0..count.min(AT_ONCE) {
        let (files, access, results) = (files.clone(), access.clone(), results.clone());
        let servers = settings.servers.clone();
        std::thread::Builder::new().spawn(move || {
            while let Some(wanted) = { files.lock().next() } {
                drop(results.send(fetch(wanted, &access, &servers, limit)));
            }
        })?;
    }
    std::thread::Builder::new().spawn(move || {
        drop(io::copy(&mut io::stdin(), &mut io::sink()));
        drop(results.send(Err(io::Error::other("its container has ended"))));
    })?;
    outcomes.iter().take(count).collect()
}

/// S3's keys are the container's own, in the variables that Amazon's tools read.
fn access(settings: &stored::FetchSettings) -> io::Result<Access> {
    let variable = |name: &str| std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let secret = |name: &str| {
        variable(name).map(|it| it.parse()).transpose().map_err(|cause| io::Error::other(format!("{name}: {cause}")))
    };
    let keys = match (variable("AWS_ACCESS_KEY_ID"), secret("AWS_SECRET_ACCESS_KEY")?) {
        (Some(id), Some(its)) => Some(S3Keys { id, secret: its, session: secret("AWS_SESSION_TOKEN")? }),
        _ => None,
    };
    let denied = settings.denied_networks.iter().map(|it| it.parse().map_err(io::Error::other));
    Ok(Access {
        user: settings.user.parse().map_err(io::Error::other)?,
        hadoop_conf_dir: settings.hadoop_conf_dir.as_deref().map(|it| path_of(it).into()),
        s3: S3Settings {
            endpoint: variable("AWS_ENDPOINT_URL").or(settings.s3_endpoint.clone()),
            region: variable("AWS_REGION").or(settings.s3_region.clone()),
            keys,
        },
        denied: denied.collect::<io::Result<_>>()?,
    })
}

fn fetch(wanted: stored::fetch_job::Wanted, access: &Access, servers: &[String], limit: Mebibytes) -> io::Result<()> {
    let file = SharedFile::from_wire(wanted.file).map_err(io::Error::other)?;
    let fill = |folder: &Path| {
        let target = &folder.join(name_in_cache(&file));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        match file.upload_token() {
            Some(token) => runtime.block_on(upload::copy(&file, token, servers, target, limit))?,
            None => runtime.block_on(copy(&file, target, access, limit))?,
        }
        seal(target)
    };
    cache::Entry(path_of(&wanted.entry).into()).fill(fill).map_err(|error| blame(&wanted.name, &file, error))
}

async fn copy(file: &SharedFile, target: &Path, access: &Access, limit: Mebibytes) -> io::Result<()> {
    if !file.url.path.starts_with('/') {
        return Err(io::Error::other("its path is not absolute"));
    }
    let (store, path) = (hawser_storage::open(&file.url, access).await?, &*file.url.path);
    let entry = store.entry(path).await?;
    check_time(file, entry)?;
    let mut room = Room::new(limit);
    if file.url.kind() == Ok(Scheme::File) {
        bring(path.as_ref(), target, file, room)?;
    } else if is_archive(file) && !entry.is_folder {
        let packed = tempfile::tempdir_in(target.parent().unwrap_or(target))?;
        let source = packed.path().join(target.file_name().unwrap_or_default());
        hawser_storage::download(&*store, (path, entry), &source, |bytes| room.take(bytes)).await?;
        bring(&source, target, file, Room::new(limit))?;
    } else {
        hawser_storage::download(&*store, (path, entry), target, |bytes| room.take(bytes)).await?;
    }
    match store.entry(path).await? == entry {
        true => Ok(()),
        false => Err(io::Error::other("it changed while it was being fetched")),
    }
}

fn check_time(file: &SharedFile, entry: Entry) -> io::Result<()> {
    let (Some(found), expected) = (entry.modified.map(|it| it.0), file.modified.0) else { return Ok(()) };
    // Some Java runtimes see only whole seconds, and so does S3 when it is asked about one file.
    let is_same = found == expected || found / 1000 * 1000 == expected || found == expected / 1000 * 1000;
    match is_same || !file.has_time() {
        true => Ok(()),
        false => Err(io::Error::other(format!("it has changed: its time is {found}, and {expected} was expected"))),
    }
}
