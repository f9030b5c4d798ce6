//! OCI images: which may be used, and how their layers come into the node's cache.

mod layer;
mod request;
mod source;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use hawser_api::stored::Image;

pub(crate) use request::asked_for;
pub use request::image_variables;
use source::Source;

/// In the data folder. Layers may hold programs that are setuid, so only the agent may enter it.
pub(crate) const CACHE: &str = "images";
/// As many as Docker allows.
const MOST_LAYERS: usize = 127;
const CONFIG_BYTES: u64 = 4 << 20;

pub(crate) struct Fetched {
    /// From the bottom. Each is kept in the cache for as long as its file is open.
    pub layers: Vec<(PathBuf, File)>,
    /// `NAME=VALUE`.
    pub environment: Vec<String>,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Config {
    config: Option<Defaults>,
}

#[derive(Default, serde::Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Defaults {
    env: Option<Vec<String>>,
}

/// It needs root's rights. The source is asked each time what a tag means, and for a layer only once.
pub(crate) fn fetch(image: &Image) -> io::Result<Fetched> {
    let from = image.source.as_ref().ok_or_else(|| io::Error::other("the image has no source"))?;
    let fetch = || {
        let source = Source::open(from)?;
        let manifest = source.manifest()?;
        if !(1..=MOST_LAYERS).contains(&manifest.layers.len()) {
            return Err(io::Error::other(format!(
                "it has {} layers, and may have from 1 to {MOST_LAYERS}",
                manifest.layers.len()
            )));
        }
        let mut config = Vec::new();
        source.copy_blob(&manifest.config.digest, CONFIG_BYTES, &mut config)?;
        let environment = serde_json::from_slice::<Config>(&config)?.config.and_then(|it| it.env).unwrap_or_default();
        let layers = manifest.layers.iter().map(|it| layer::fetch(Path::new(&image.cache_folder), &source, it));
        Ok(Fetched { layers: layers.collect::<io::Result<_>>()?, environment })
    };
    fetch().map_err(|error| io::Error::other(format!("cannot fetch the image {}: {error}", source::name(from))))
}
