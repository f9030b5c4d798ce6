//! Values that several files share.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use hawser_model::{Invalid, require};
use tracing::level_filters::LevelFilter;

use crate::ConfigError;
use crate::file::Keys;

/// `host:port`. The host is resolved at each use.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(String);

impl Address {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it means "every interface", which one can listen on and cannot call.
    pub fn is_wildcard(&self) -> bool {
        self.0.parse::<std::net::SocketAddr>().is_ok_and(|address| address.ip().is_unspecified())
    }
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_valid = text.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && !host.contains(['/', ' ', ',', '"']) && port.parse::<u16>().is_ok_and(|port| port > 0)
        });
        require!(is_valid, "{text:?} is not an address like host:7100");
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A bearer token. It is never printed by accident.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Token(String);

impl Token {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl FromStr for Token {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        require!(text.bytes().all(|byte| byte.is_ascii_graphic()), "a token holds no spaces, and only ASCII");
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Longer than any cluster lives, and short enough to add to a clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

impl Keys {
    pub fn duration(&mut self, key: &'static str, least: Duration, default: Duration) -> Result<Duration, ConfigError> {
        let Some(text) = self.optional::<String>(key)? else { return Ok(default) };
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(duration) if duration >= least => Ok(duration.min(LONGEST)),
            Ok(_) => Err(self.error(format!("`{key}` must be at least {}", humantime::format_duration(least)))),
            Err(_) => Err(self.error(format!("`{key}`: {text:?} is not a duration like 250ms, 10s or 5m"))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(Invalid(format!("{text:?} is neither text nor json"))),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Logging {
    pub level: LevelFilter,
    pub format: LogFormat,
}

impl Default for Logging {
    fn default() -> Self {
        Self { level: LevelFilter::INFO, format: LogFormat::Text }
    }
}

impl Logging {
    pub(crate) fn take(keys: &mut Keys) -> Result<Self, ConfigError> {
        let default = Self::default();
        Ok(Self {
            level: keys.optional("log-level")?.unwrap_or(default.level),
            format: keys.optional("log-format")?.unwrap_or(default.format),
        })
    }
}
