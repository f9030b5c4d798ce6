//! How a client finds its cluster and its credential.

use std::path::{Path, PathBuf};

use crate::file::Keys;
use crate::{Address, ConfigError, Token};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientConfig {
    /// Any of the servers will do: the client learns of the others.
    pub servers: Vec<Address>,
    pub token: Token,
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn user_folder(xdg_variable: &str, under_home: &str) -> Option<PathBuf> {
    Some(variable(xdg_variable).or_else(|| Some(std::env::home_dir()?.join(under_home)))?.join("hawser"))
}

/// Where `hawser dev` keeps its cluster when it is not told.
pub fn default_dev_folder() -> Option<PathBuf> {
    Some(user_folder("XDG_STATE_HOME", ".local/state")?.join("dev"))
}

impl ClientConfig {
    pub const FILE: &str = "client.toml";

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::from_keys(Keys::read(path)?)
    }

    /// Reads the text of a file that is at hand.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        Self::from_keys(Keys::parse_text(text, Path::new("/").join(Self::FILE).as_path())?)
    }

    fn from_keys(mut keys: Keys) -> Result<Self, ConfigError> {
        let config = Self::take(&mut keys)?;
        keys.finish().map(|()| config)
    }

    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let servers = keys.list("servers")?;
        keys.note_if_missing("servers", servers.is_empty());
        Ok(Self { servers, token: keys.required("token")? })
    }

    /// Reads `$HAWSER_CONFIG`, or else the first that exists of the user's file, the system's, and the default
    /// development cluster's.
    pub fn find() -> Result<Self, ConfigError> {
        let folders = [user_folder("XDG_CONFIG_HOME", ".config"), Some("/etc/hawser".into()), default_dev_folder()];
        let usual: Vec<_> = folders.into_iter().flatten().map(|folder| folder.join(Self::FILE)).collect();
        let found = variable("HAWSER_CONFIG").or_else(|| usual.iter().find(|path| path.exists()).cloned());
        let tried = || usual.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
        Self::read(&found.ok_or_else(|| ConfigError {
            origin: "no cluster is configured".into(),
            cause: format!(
                "start one with `hawser dev up`, or name a client file with --config or HAWSER_CONFIG (looked for {})",
                tried()
            ),
        })?)
    }

    /// Where the user's clients keep the servers that the cluster has gained since this was written.
    pub fn memory(&self) -> Option<PathBuf> {
        let name = blake3::hash(self.to_table().to_string().as_bytes()).to_hex();
        Some(user_folder("XDG_CACHE_HOME", ".cache")?.join(format!("servers-{}", &name[..32])))
    }

    pub fn to_table(&self) -> toml::Table {
        let servers: Vec<_> = self.servers.iter().map(Address::as_str).collect();
        toml::Table::from_iter([("servers".into(), servers.into()), ("token".into(), self.token.reveal().into())])
    }
}
