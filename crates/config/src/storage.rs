//! A node's settings for the files that it fetches and the logs that it keeps.

use std::path::PathBuf;
use std::time::Duration;

use hawser_model::{Mebibytes, Scheme, Url};

use crate::file::Keys;
use crate::{ConfigError, Network, Token};

/// Where clouds hand out a machine's own credentials: link-local addresses, and those that are not.
const METADATA_NETWORKS: [&str; 7] =
    ["169.254.0.0/16", "fe80::/10", "fd00:ec2::/32", "fd20:ce::254", "100.100.100.200", "168.63.129.16", "192.0.0.192"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct S3Settings {
    /// Without it, Amazon's for the region.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Without them, requests are not signed.
    pub keys: Option<S3Keys>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct S3Keys {
    pub id: String,
    pub secret: Token,
    pub session: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageSettings {
    /// Its keys are the node's own, and serve only the store of logs.
    pub s3: S3Settings,
    pub denied_networks: Vec<Network>,
    /// How much of the end of each log is kept.
    pub log_size: Mebibytes,
    pub log_store: Option<LogStoreSettings>,
}

/// Where logs are collected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogStoreSettings {
    pub url: Url,
    /// For an application that goes on.
    pub interval: Duration,
    pub retention: Duration,
}

impl StorageSettings {
    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let (id, secret) = (keys.optional("log-store-key-id")?, keys.optional("log-store-secret")?);
        keys.note_if_missing("log-store-key-id", id.is_none() && secret.is_some());
        keys.note_if_missing("log-store-secret", id.is_some() && secret.is_none());
        let endpoint = keys.optional::<Url>("s3-endpoint")?;
        if endpoint.as_ref().is_some_and(|it| it.kind() != Ok(Scheme::Web)) {
            return Err(keys.error("`s3-endpoint` takes a URL like https://host:port"));
        }
        let s3 = S3Settings {
            endpoint: endpoint.map(|it| it.to_string()),
            region: keys.optional("s3-region")?,
            keys: id.zip(secret).map(|(id, secret)| S3Keys { id, secret, session: None }),
        };
        let mut denied_networks = keys.comma_list("denied-networks")?;
        denied_networks.extend(METADATA_NETWORKS.map(|it| it.parse::<Network>().expect("these are networks")));
        let log_size = keys.optional("log-size")?.unwrap_or(Mebibytes(1 << 10));
        if log_size.0 == 0 {
            return Err(keys.error("`log-size` must be at least 1M"));
        }
        let second = Duration::from_secs(1);
        let interval = keys.duration("log-store-interval", second, Duration::from_secs(3600))?;
        let retention = keys.duration("log-store-retention", second, Duration::from_secs(30 * 86_400))?;
        let log_store =
            keys.optional("log-store")?.map(|LogStoreUrl(url)| LogStoreSettings { url, interval, retention });
        Ok(Self { s3, denied_networks, log_size, log_store })
    }
}

/// A URL that can be written to, or an absolute path.
#[derive(Clone)]
pub struct LogStoreUrl(pub Url);

impl std::str::FromStr for LogStoreUrl {
    type Err = hawser_model::Invalid;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if PathBuf::from(text).is_absolute() {
            return Ok(Self(Url { scheme: Some("file".into()), path: text.into(), ..Url::default() }));
        }
        hawser_model::require!(text.contains(':'), "{text:?} is neither an absolute path nor a URL");
        let url: Url = text.parse()?;
        hawser_model::require!(url.kind()? != Scheme::Web, "logs go to a folder, hdfs: or s3a:, and not to the web");
        Ok(Self(url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<StorageSettings, String> {
        let mut keys = Keys::parse_text(text, "node.toml".as_ref()).unwrap();
        StorageSettings::take(&mut keys).and_then(|it| keys.finish().map(|()| it)).map_err(|error| error.cause)
    }

    #[test]
    fn link_local_addresses_stay_denied_whatever_is_added() {
        let denied = read("denied-networks = '10.9.0.0/16'").unwrap().denied_networks;
        let is_denied = |address: &str| denied.iter().any(|it| it.contains(address.parse().unwrap()));
        assert!(["169.254.1.2", "::ffff:169.254.1.2", "fe80::1", "10.9.0.1"].into_iter().all(is_denied));
        assert!(!["10.8.0.1", "127.0.0.1"].into_iter().any(is_denied));
    }

    #[test]
    fn a_store_that_could_not_work_is_refused() {
        assert_eq!(read("log-store = '/var/a b'").unwrap().log_store.unwrap().url.to_string(), "file:/var/a b");
        for (text, cause) in [
            ("log-store = 'logs'", "neither an absolute path nor a URL"),
            ("log-store = 'https://host/logs'", "not to the web"),
            ("log-store-key-id = 'a'", "`log-store-secret` is missing"),
            ("s3-endpoint = 'hdfs://host'", "takes a URL like https"),
            ("log-size = 0", "at least 1M"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
