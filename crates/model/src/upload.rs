//! A file that the servers keep for the nodes.

use crate::limits::UPLOAD_BYTES;
use crate::{Invalid, SharedFile, Unpack, Url, require};

const SCHEME: &str = "hawser";

/// It is known by its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Upload {
    /// BLAKE3.
    pub digest: [u8; 32],
    pub bytes: u64,
}

/// Each user has a copy of their own, so nobody finds out what another has uploaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnedUpload {
    /// The hash of the user's name.
    pub owner: [u8; 32],
    pub upload: Upload,
}

impl Upload {
    pub fn check_size(bytes: u64) -> Result<(), Invalid> {
        let limit = UPLOAD_BYTES >> 30;
        require!(
            bytes <= UPLOAD_BYTES,
            "it is over the limit of {limit} GiB; give the URL of a place that nodes can read"
        );
        Ok(())
    }
}

impl SharedFile {
    /// A folder is uploaded as a tar archive.
    pub fn uploaded(token: String, is_folder: bool) -> Self {
        let (path, unpack) = if is_folder { ("/upload.tar", Unpack::Archive) } else { ("/upload", Unpack::Never) };
        let url = Url { scheme: Some(SCHEME.into()), user_info: Some(token), path: path.into(), ..Url::default() };
        Self { unpack, ..Self::at(url) }
    }

    /// What the servers give it out for, if they are where it is.
    pub fn upload_token(&self) -> Option<&str> {
        self.url.user_info.as_deref().filter(|_| self.url.scheme.as_deref() == Some(SCHEME))
    }
}
