//! Reads an image's manifest and blobs, from a registry or from a layout in a folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use futures_util::StreamExt;
use hawser_api::stored::image;
use oci_client::client::{ClientConfig, ClientProtocol, current_platform_resolver};
use oci_client::manifest::{ImageIndexEntry, OciImageIndex, OciImageManifest, OciManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, annotations};
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;

const CONNECT_WAIT: Duration = Duration::from_secs(20);
/// For the next bytes. A whole layer may take any time.
const READ_WAIT: Duration = Duration::from_secs(60);
const MANIFEST_BYTES: u64 = 4 << 20;

pub(super) enum Source {
    Registry(Box<Registry>),
    Layout { folder: PathBuf, tag: String },
}

pub(super) struct Registry {
    client: Client,
    reference: Reference,
    login: RegistryAuth,
    runtime: Runtime,
}

pub(super) fn name(source: &image::Source) -> &str {
    match source {
        image::Source::Registry(registry) => &registry.reference,
        image::Source::Layout(layout) => &layout.folder,
    }
}

/// The client's errors say little without their causes.
fn explain(error: impl std::error::Error + 'static) -> io::Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
    io::Error::other(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
}

impl Source {
    pub fn open(source: &image::Source) -> io::Result<Self> {
        let registry = match source {
            image::Source::Layout(it) => {
                return Ok(Self::Layout { folder: it.folder.clone().into(), tag: it.tag.clone() });
            }
            image::Source::Registry(registry) => registry,
        };
        hawser_storage::use_ring();
        let config = ClientConfig {
            protocol: if registry.is_plain_http { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(CONNECT_WAIT),
            read_timeout: Some(READ_WAIT),
            ..ClientConfig::default()
        };
        let reference: Reference = registry.reference.parse().map_err(explain)?;
        Ok(Self::Registry(Box::new(Registry {
            client: config.try_into().map_err(explain)?,
            login: login(&registry.credentials_file, &reference)?,
            reference,
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        })))
    }

    /// The one for this machine, if the image has several.
    pub fn manifest(&self) -> io::Result<OciImageManifest> {
        let (folder, tag) = match self {
            Self::Layout { folder, tag } => (folder, tag),
            Self::Registry(it) => {
                return Ok(it
                    .runtime
                    .block_on(it.client.pull_image_manifest(&it.reference, &it.login))
                    .map_err(explain)?
                    .0);
            }
        };
        let index = open_plain(&folder.join("index.json"))?.take(MANIFEST_BYTES);
        let index = serde_json::from_reader::<_, OciImageIndex>(io::BufReader::new(index));
        let all = index.map_err(|_| io::Error::other("its index.json is not the index of an image layout"))?.manifests;
        let tag_of = |it: &ImageIndexEntry| {
            it.annotations.as_ref()?.get(annotations::ORG_OPENCONTAINERS_IMAGE_REF_NAME).cloned()
        };
        let tagged =
            Vec::from_iter(all.iter().filter(|it| tag.is_empty() || tag_of(it).as_ref() == Some(tag)).cloned());
        let mut digest = match &tagged[..] {
            [only] => only.digest.clone(),
            several => current_platform_resolver(several).ok_or_else(|| {
                io::Error::other(format!("name one of its tags: {:?}", Vec::from_iter(all.iter().filter_map(tag_of))))
            })?,
        };
        // Each names the next by its hash, so there is no cycle.
        loop {
            let mut content = Vec::new();
            self.copy_blob(&digest, MANIFEST_BYTES, &mut content)?;
            digest = match serde_json::from_slice(&content)? {
                OciManifest::Image(manifest) => return Ok(manifest),
                OciManifest::ImageIndex(index) => current_platform_resolver(&index.manifests)
                    .ok_or_else(|| io::Error::other("it has nothing for this kind of machine"))?,
            };
        }
    }

    /// What it has written cannot be trusted unless it succeeds. Only the image's own source is asked, whatever URLs
    /// its manifest gives.
    pub fn copy_blob(&self, digest: &str, most_bytes: u64, to: impl Write) -> io::Result<()> {
        let hex =
            digest.strip_prefix("sha256:").filter(|it| it.len() == 64 && it.bytes().all(|it| it.is_ascii_hexdigit()));
        let hex = hex.ok_or_else(|| io::Error::other(format!("{digest:?} is not a SHA-256 digest")))?;
        let mut checked = Checked { to, hash: Sha256::new(), room: most_bytes };
        match self {
            Self::Layout { folder, .. } => {
                _ = io::copy(&mut open_plain(&folder.join("blobs/sha256").join(hex))?, &mut checked)?
            }
            Self::Registry(it) => it.runtime.block_on(async {
                let mut parts = it.client.pull_blob_stream(&it.reference, digest).await.map_err(explain)?;
                while let Some(part) = parts.next().await {
                    checked.write_all(&part.map_err(explain)?)?;
                }
                io::Result::Ok(())
            })?,
        }
        match String::from_iter(checked.hash.finalize().iter().map(|byte| format!("{byte:02x}"))) == hex {
            true => Ok(()),
            false => Err(io::Error::other(format!("the blob {digest} is damaged"))),
        }
    }
}

fn open_plain(path: &Path) -> io::Result<File> {
    crate::logs::open(path).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

struct Checked<W> {
    to: W,
    hash: Sha256,
    room: u64,
}

impl<W: Write> Write for Checked<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(bytes.len() as u64).ok_or_else(|| io::Error::other("a blob is too large"))?;
        self.hash.update(bytes);
        self.to.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

#[derive(serde::Deserialize)]
struct Logins {
    auths: BTreeMap<String, Login>,
}

#[derive(serde::Deserialize)]
struct Login {
    /// `USER:PASSWORD`, in base64.
    auth: Option<String>,
}

/// No error quotes the file, since users see them.
fn login(file: &str, reference: &Reference) -> io::Result<RegistryAuth> {
    if file.is_empty() {
        return Ok(RegistryAuth::Anonymous);
    }
    let unusable =
        || io::Error::other("the node's `image-credentials` has no password in the form that `docker login` writes");
    let logins: Logins =
        serde_json::from_str(fs::read_to_string(file)?.trim_start_matches('\u{feff}')).map_err(|_| unusable())?;
    let is_for_it = |key: &str| {
        let host = key.split_once("://").map_or(key, |(_, rest)| rest).split('/').next().unwrap_or(key);
        [reference.registry(), reference.resolve_registry()].iter().any(|it| it.eq_ignore_ascii_case(host))
    };
    let Some((_, login)) = logins.auths.into_iter().find(|(key, _)| is_for_it(key)) else {
        return Ok(RegistryAuth::Anonymous);
    };
    let pair = login
        .auth
        .and_then(|it| String::from_utf8(base64::engine::general_purpose::STANDARD.decode(it.trim()).ok()?).ok());
    let (user, password) = pair.as_deref().and_then(|it| it.split_once(':')).ok_or_else(unusable)?;
    Ok(RegistryAuth::Basic(user.into(), password.into()))
}
