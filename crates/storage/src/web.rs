//! One file on the web.

use std::io;
use std::ops::Range;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use hawser_model::Url;

use crate::network::{Guard, failure};
use crate::{Access, Content, Entry, Store};

pub(crate) struct Web {
    client: reqwest::Client,
    site: url::Url,
}

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "the web's files can only be read, and only whole"))
}

impl Web {
    pub fn open(url: &Url, access: &Access) -> io::Result<Self> {
        let root = Url { path: "/".into(), ..url.clone() }.to_string();
        let root = url.user_info.iter().fold(root, |root, user| root.replacen("//", &format!("//{user}@"), 1));
        let mut site = url::Url::parse(&root).map_err(io::Error::other)?;
        site.set_query(url.query.as_deref());
        Ok(Self { client: Guard::new(access).client(&site)?, site })
    }
}

#[async_trait]
impl Store for Web {
    /// Nothing is asked: a signed URL is good for one method only.
    async fn entry(&self, _: &str) -> io::Result<Entry> {
        Ok(Entry { is_folder: false, modified: None })
    }

    async fn list(&self, _: &str) -> io::Result<Vec<(String, Entry)>> {
        unsupported()
    }

    async fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Content> {
        if range.is_some() {
            return unsupported();
        }
        let mut url = self.site.clone();
        url.set_path(path);
        let reply = self.client.get(url).send().await.map_err(failure)?;
        match reply.status() {
            reqwest::StatusCode::OK => Ok(reply.bytes_stream().map_err(failure).boxed()),
            status => Err(io::Error::other(format!("the server says {status}"))),
        }
    }

    async fn write(&self, _: &str, _: Content) -> io::Result<()> {
        unsupported()
    }

    async fn make_common_folder(&self, _: &str) -> io::Result<()> {
        unsupported()
    }

    async fn remove(&self, _: &str) -> io::Result<()> {
        unsupported()
    }
}
