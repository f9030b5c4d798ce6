//! Reading and writing a file, with errors that name the file and the key.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use toml::{Table, Value};

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct ConfigError {
    /// A file's path, or a flag.
    pub origin: String,
    pub cause: String,
}

/// A file's keys, taken out one by one. Whatever is left at the end is a mistake.
pub struct Keys {
    origin: String,
    folder: PathBuf,
    table: Table,
    known: Vec<&'static str>,
    /// Reported last, since a missing key is usually a misspelt one, and that is the better message.
    missing: Option<&'static str>,
}

/// Keys that begin with one of these and a dot.
const GROUPS: [&str; 3] = ["hadoop", "nodes", "backup"];

/// People write `Node_Expiry` for `node-expiry`, and mean the same.
pub(crate) fn canonical(key: &str) -> String {
    key.trim().to_lowercase().replace('_', "-")
}

impl Keys {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let error = |cause: String| ConfigError { origin: path.display().to_string(), cause };
        Self::parse_text(&std::fs::read_to_string(path).map_err(|cause| error(cause.to_string()))?, path)
    }

    pub fn parse_text(text: &str, path: &Path) -> Result<Self, ConfigError> {
        let error = |cause: String| ConfigError { origin: path.display().to_string(), cause };
        // The parser's own message would quote the line, which may hold a token.
        let table = text.parse().map_err(|cause: toml::de::Error| {
            let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            error(format!("line {}: {}", before.matches('\n').count() + 1, cause.message()))
        })?;
        let folder = std::path::absolute(path).map_err(|cause| error(cause.to_string()))?;
        Self::new(path.display().to_string(), folder.parent().unwrap_or(&folder).to_owned(), table)
    }

    pub fn new(origin: String, folder: PathBuf, written: Table) -> Result<Self, ConfigError> {
        let mut keys = Self { origin, folder, table: Table::new(), known: Vec::new(), missing: None };
        // TOML reads `hadoop.listen` as a table, unless it is quoted.
        let flattened = written.into_iter().flat_map(|(key, value)| match value {
            Value::Table(group) if GROUPS.contains(&canonical(&key).as_str()) => {
                group.into_iter().map(|(inner, value)| (format!("{key}.{inner}"), value)).collect()
            }
            value => vec![(key, value)],
        });
        for (key, value) in flattened {
            if keys.table.insert(canonical(&key), value).is_some() {
                return Err(keys.error(format!("`{}` is given twice", canonical(&key))));
            }
        }
        Ok(keys)
    }

    pub fn error(&self, cause: impl Display) -> ConfigError {
        ConfigError { origin: self.origin.clone(), cause: cause.to_string() }
    }

    fn take(&mut self, key: &'static str) -> Option<Value> {
        self.known.push(key);
        self.table.remove(key)
    }

    fn parse<T: FromStr<Err: Display>>(&self, key: &str, value: Value) -> Result<T, ConfigError> {
        let text = match value {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            other => {
                return Err(
                    self.error(format!("`{key}` takes a string or a whole number, not this {}", other.type_str()))
                );
            }
        };
        text.trim().parse().map_err(|cause| self.error(format!("`{key}`: {cause}")))
    }

    pub fn optional<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Result<Option<T>, ConfigError> {
        self.take(key).map(|value| self.parse(key, value)).transpose()
    }

    /// Gives a stand-in for a missing key, which [`Keys::finish`] then reports.
    pub fn required<T: FromStr<Err: Display> + Default>(&mut self, key: &'static str) -> Result<T, ConfigError> {
        let value = self.optional(key)?;
        self.note_if_missing(key, value.is_none());
        Ok(value.unwrap_or_default())
    }

    pub fn note_if_missing(&mut self, key: &'static str, is_missing: bool) {
        self.missing = self.missing.or(is_missing.then_some(key));
    }

    /// A relative path starts from the file's own folder.
    pub fn path(&mut self, key: &'static str) -> Result<PathBuf, ConfigError> {
        self.required::<PathBuf>(key).map(|path| self.folder.join(path))
    }

    pub fn optional_path(&mut self, key: &'static str) -> Result<Option<PathBuf>, ConfigError> {
        Ok(self.optional::<PathBuf>(key)?.map(|path| self.folder.join(path)))
    }

    /// A list whose items may also be joined by commas, as they are in Hadoop's files and on a command line.
    pub fn comma_list<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Result<Vec<T>, ConfigError> {
        let joined = self.list::<String>(key)?;
        let items = joined.iter().flat_map(|it| it.split(',')).filter(|item| !item.trim().is_empty());
        items.map(|item| self.parse(key, item.into())).collect()
    }

    /// One value counts as a list of one.
    pub fn list<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Result<Vec<T>, ConfigError> {
        match self.take(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(values)) => values.into_iter().map(|value| self.parse(key, value)).collect(),
            Some(value) => Ok(vec![self.parse(key, value)?]),
        }
    }

    /// A list of strings, each exactly as it is written.
    pub fn words(&mut self, key: &'static str) -> Result<Vec<String>, ConfigError> {
        let words = self.take(key).map(Value::try_into).transpose();
        Ok(words.map_err(|_| self.error(format!("`{key}` takes a list of strings")))?.unwrap_or_default())
    }

    /// A table of texts, whose names and values are exactly as they are written.
    pub fn texts(&mut self, key: &'static str) -> Result<BTreeMap<String, String>, ConfigError> {
        let table: Result<Option<Table>, _> = self.take(key).map(Value::try_into).transpose();
        let text = |(name, value)| match value {
            Value::String(text) => Ok((name, text)),
            Value::Integer(_) | Value::Boolean(_) => Ok((name, value.to_string())),
            other => Err(self.error(format!("`{key}.{name}` takes a string, not this {}", other.type_str()))),
        };
        table.map_err(|_| self.error(format!("`{key}` takes a table")))?.into_iter().flatten().map(text).collect()
    }

    /// The tables written as `[[key]]`.
    pub fn tables(&mut self, key: &'static str) -> Result<Vec<Self>, ConfigError> {
        let tables: Result<Option<Vec<Table>>, _> = self.take(key).map(Value::try_into).transpose();
        let tables =
            tables.map_err(|_| self.error(format!("write each `{key}` as a [[{key}]] table")))?.unwrap_or_default();
        let keys = |(position, table)| {
            Self::new(format!("{}, {key} {}", self.origin, position + 1), self.folder.clone(), table)
        };
        tables.into_iter().enumerate().map(keys).collect()
    }

    pub fn pairs<T: FromStr<Err: Display>>(&mut self, key: &'static str) -> Result<Vec<(String, T)>, ConfigError> {
        match self.take(key) {
            None => Ok(Vec::new()),
            Some(Value::Table(table)) => table
                .into_iter()
                .map(|(name, count)| Ok((name.clone(), self.parse(&format!("{key}.{name}"), count)?)))
                .collect(),
            Some(other) => Err(self.error(format!("`{key}` takes a table, not this {}", other.type_str()))),
        }
    }

    pub fn finish(&self) -> Result<(), ConfigError> {
        match (self.table.keys().next(), self.missing) {
            (Some(key), _) => Err(self.error(format!("unknown key `{key}`; the keys are {}", self.known.join(", ")))),
            (None, Some(key)) => Err(self.error(format!("the key `{key}` is missing"))),
            (None, None) => Ok(()),
        }
    }

    pub fn knows(&self, key: &str) -> bool {
        self.known.contains(&key)
    }
}

/// Writes a file that only its owner can read, whole or not at all, and durably.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    std::fs::File::open(folder)?.sync_all()
}
