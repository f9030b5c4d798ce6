//! The text of a file that people write, and places in it.

use std::io::Read;
use std::path::Path;

use crate::ConfigError;

const FILE_BYTES: u64 = 16 << 20;

/// Reads UTF-8, or UTF-16 that begins with its mark. A byte that is neither matters only if it is in a name or a value.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let error = |cause: String| ConfigError { origin: path.display().to_string(), cause };
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|cause| error(cause.to_string()))? as u64 {
        ..=FILE_BYTES => Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned()),
        _ => Err(error(format!("it is over the size limit of {} MiB", FILE_BYTES >> 20))),
    }
}

/// Where something stands in a file.
#[derive(Clone, Debug)]
pub(crate) struct Origin(pub String);

impl Origin {
    pub fn line(path: &Path, line: usize) -> Self {
        Self(format!("{}:{line}", path.display()))
    }

    pub fn file(path: &Path) -> Self {
        Self(path.display().to_string())
    }

    pub fn error(&self, cause: impl ToString) -> ConfigError {
        ConfigError { origin: self.0.clone(), cause: cause.to_string() }
    }
}

/// Finds the line of any byte of a text.
pub(crate) struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at).collect())
    }

    pub fn at(&self, byte: usize) -> usize {
        self.0.partition_point(|&end| end < byte) + 1
    }
}
