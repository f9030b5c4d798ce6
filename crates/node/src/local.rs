//! The folders of Hadoop's applications, laid out as YARN lays them out, since jobs find their files by these names.
//!
//! ```text
//! filecache/                                    public shared files
//! usercache/USER/filecache/                     private ones
//! usercache/USER/appcache/APPLICATION/          lasts until the application ends
//!     filecache/  CONTAINER/  output/
//! shuffle/APPLICATION                           its user, and its key
//! ```

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hawser_api::stored::ShuffleAccess;
use hawser_config::write_private;
use hawser_model::{ApplicationId, ContainerId, User, Visibility};
use prost::Message;

const CACHE: &str = "filecache";
const USERS: &str = "usercache";
const APPLICATIONS: &str = "appcache";
const SHUFFLE: &str = "shuffle";

#[derive(Clone)]
pub(crate) struct Local(pub PathBuf);

/// One application's part of it.
pub(crate) struct Home {
    root: PathBuf,
    pub user: PathBuf,
    pub application: PathBuf,
}

impl Home {
    pub fn work(&self, id: ContainerId) -> PathBuf {
        self.application.join(id.to_string())
    }

    pub fn cache(&self, visibility: Visibility) -> PathBuf {
        let owner = match visibility {
            Visibility::Public => &self.root,
            Visibility::Private => &self.user,
            Visibility::Application => &self.application,
        };
        owner.join(CACHE)
    }
}

impl Local {
    pub fn home(&self, user: &User, application: ApplicationId) -> io::Result<Home> {
        // Jobs are given these folders as a list between commas.
        if user.as_str().contains(['/', ',']) || user.as_str().starts_with('.') {
            return Err(io::Error::other(format!("the user's name, {user}, cannot name a folder")));
        }
        let user = self.0.join(USERS).join(user.as_str());
        Ok(Home { root: self.0.clone(), application: user.join(APPLICATIONS).join(application.to_string()), user })
    }

    /// The caches that outlive applications.
    pub fn lasting_caches(&self) -> io::Result<Vec<PathBuf>> {
        Ok(entries(&self.0.join(USERS))?.into_iter().chain([self.0.clone()]).map(|it| it.join(CACHE)).collect())
    }

    fn shuffle_file(&self, application: ApplicationId) -> PathBuf {
        self.0.join(SHUFFLE).join(application.to_string())
    }

    pub fn shuffle_access(&self, application: ApplicationId) -> Option<ShuffleAccess> {
        ShuffleAccess::decode(&*fs::read(self.shuffle_file(application)).ok()?).ok()
    }

    /// It is kept on disk, so that reducers can go on after the agent restarts.
    pub fn allow_shuffle(&self, application: ApplicationId, access: &ShuffleAccess) -> io::Result<()> {
        if self.shuffle_access(application).as_ref() == Some(access) {
            return Ok(());
        }
        fs::create_dir_all(self.0.join(SHUFFLE))?;
        write_private(&self.shuffle_file(application), &access.encode_to_vec())
    }

    /// Removes all that these applications have left, or with `None`, all that any has.
    pub fn clear(&self, applications: Option<&[ApplicationId]>) -> io::Result<()> {
        let parents = entries(&self.0.join(USERS))?.into_iter().map(|user| user.join(APPLICATIONS));
        let mut result = Ok(());
        for parent in parents.chain([self.0.join(SHUFFLE)]) {
            let doomed = match applications {
                Some(ids) => ids.iter().map(|id| parent.join(id.to_string())).collect(),
                None => entries(&parent)?,
            };
            result = doomed.iter().map(|path| remove(path)).fold(result, Result::and);
        }
        result
    }
}

/// A folder that is not there has none.
pub(crate) fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Removes a file or a whole folder, if it is there. It follows no link.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => fs::remove_file(path),
        // Go's module cache, for one, makes its folders read-only.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let all = walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten();
            all.filter(|it| it.file_type().is_dir())
                .try_for_each(|folder| fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o700)))?;
            fs::remove_dir_all(path)
        }
        result => result,
    }
}
