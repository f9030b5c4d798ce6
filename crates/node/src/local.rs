//! What is on each of a node's disks. Hadoop's part is laid out as in YARN, since jobs find their files by these names.
//!
//! ```text
//! scratch/CONTAINER/                          * where a native container works
//! scratch/CONTAINER.image/                      what a container has written over its image
//! usercache/USER/filecache/                   * shared files
//! usercache/USER/appcache/APPLICATION/        * lasts until the application ends
//!     filecache/  CONTAINER/  output/
//! ```
//!
//! The folders marked `*` belong to the container's account. Those above them are the agent's, so that no container
//! can swap one for a link. Inside them, the agent must follow none.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hawser_api::stored::{Account, ShuffleAccess};
use hawser_config::{NodeConfig, write_private};
use hawser_model::{ApplicationId, ContainerId, NodeName, User};
use prost::Message;

const CACHE: &str = "filecache";
const USERS: &str = "usercache";
const APPLICATIONS: &str = "appcache";
pub(crate) const SCRATCH: &str = "scratch";

#[derive(Clone)]
pub(crate) struct Local {
    /// Those that are set aside too.
    pub disks: Vec<PathBuf>,
    /// Has a file for each application, with its user and the key of its shuffle.
    pub shuffle_keys: PathBuf,
}

/// One application's part of one disk.
pub(crate) struct Home {
    root: PathBuf,
    pub user: PathBuf,
    pub application: PathBuf,
}

impl Home {
    pub fn on(disk: &Path, user: &User, application: ApplicationId) -> io::Result<Self> {
        // Jobs are given these folders as a list between commas.
        if user.as_str().contains(['/', ',']) || user.as_str().starts_with('.') {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("the user's name, {user}, cannot name a folder"),
            ));
        }
        let user = disk.join(USERS).join(user.as_str());
        Ok(Self { root: disk.to_owned(), application: user.join(APPLICATIONS).join(application.to_string()), user })
    }

    pub fn create(&self, owner: Option<&Account>) -> io::Result<()> {
        self.create_user_cache(owner)?;
        make_passage(&self.user.join(APPLICATIONS))?;
        make_private(&self.application, owner)
    }

    /// It is all that a native application needs.
    pub fn create_user_cache(&self, owner: Option<&Account>) -> io::Result<()> {
        [&self.root.join(USERS), &self.user].into_iter().try_for_each(|it| make_passage(it))?;
        make_private(&self.user_cache(), owner)
    }

    pub fn work(&self, id: ContainerId) -> PathBuf {
        self.application.join(id.to_string())
    }

    pub fn user_cache(&self) -> PathBuf {
        self.user.join(CACHE)
    }

    pub fn application_cache(&self) -> PathBuf {
        self.application.join(CACHE)
    }
}

impl Local {
    /// The node keeps to a folder of its name on each disk, since it removes whatever it does not know there.
    pub fn of(config: &NodeConfig, name: &NodeName) -> Self {
        let disks = match &config.health.disks[..] {
            [] => vec![config.data.join("local")],
            disks => disks.iter().map(|disk| disk.join(format!("hawser-{name}"))).collect(),
        };
        Self { disks, shuffle_keys: config.data.join("shuffle") }
    }

    pub fn homes(&self, user: &User, application: ApplicationId) -> io::Result<Vec<Home>> {
        self.disks.iter().map(|disk| Home::on(disk, user, application)).collect()
    }

    /// Whether one of Hadoop's applications has run here, and has not yet been cleared away.
    pub fn has_application(&self, user: &User, application: ApplicationId) -> bool {
        self.homes(user, application).is_ok_and(|homes| homes.iter().any(|it| it.application.exists()))
    }

    /// A disk that cannot be read has none.
    fn users(&self) -> impl Iterator<Item = PathBuf> {
        self.disks.iter().flat_map(|disk| entries(&disk.join(USERS)).unwrap_or_default())
    }

    /// The caches that outlive applications.
    pub fn lasting_caches(&self) -> Vec<PathBuf> {
        self.users().map(|it| it.join(CACHE)).collect()
    }

    fn shuffle_file(&self, application: ApplicationId) -> PathBuf {
        self.shuffle_keys.join(application.to_string())
    }

    pub fn shuffle_access(&self, application: ApplicationId) -> Option<ShuffleAccess> {
        ShuffleAccess::decode(&*fs::read(self.shuffle_file(application)).ok()?).ok()
    }

    /// It is kept on disk, so that reducers can go on after the agent restarts.
    pub fn allow_shuffle(&self, application: ApplicationId, access: &ShuffleAccess) -> io::Result<()> {
        if self.shuffle_access(application).as_ref() == Some(access) {
            return Ok(());
        }
        make_private(&self.shuffle_keys, None)?;
        write_private(&self.shuffle_file(application), &access.encode_to_vec())
    }

    /// Removes all that these applications have left, or with `None`, all that any has.
    pub fn clear(&self, applications: Option<&[ApplicationId]>) -> io::Result<()> {
        let parents = self.users().map(|user| user.join(APPLICATIONS));
        let scratch = self.disks.iter().filter(|_| applications.is_none()).map(|disk| disk.join(SCRATCH));
        let mut result = Ok(());
        for parent in parents.chain([self.shuffle_keys.clone()]).chain(scratch) {
            let doomed = match applications {
                Some(ids) => ids.iter().map(|id| parent.join(id.to_string())).collect(),
                None => entries(&parent)?,
            };
            result = doomed.iter().map(|path| remove(path)).fold(result, Result::and);
        }
        result
    }
}

/// Where a native container works.
pub(crate) fn scratch(disk: &Path, id: ContainerId) -> PathBuf {
    disk.join(SCRATCH).join(id.to_string())
}

/// Makes a folder of the agent's, unless it is there, that every account can pass through and none can list.
pub(crate) fn make_passage(folder: &Path) -> io::Result<()> {
    make_folder(folder, 0o711, None)
}

/// Makes a folder, unless it is there, for its owner alone. That is the agent, if no account is given.
pub(crate) fn make_private(folder: &Path, owner: Option<&Account>) -> io::Result<()> {
    make_folder(folder, 0o700, owner)
}

/// Another thread may have got only halfway, so every step is taken every time.
fn make_folder(folder: &Path, mode: u32, owner: Option<&Account>) -> io::Result<()> {
    let make = || {
        match fs::DirBuilder::new().mode(mode).create(folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && folder.is_dir() => {}
            made => made?,
        }
        fs::set_permissions(folder, fs::Permissions::from_mode(mode))?;
        owner.map_or(Ok(()), |it| std::os::unix::fs::chown(folder, Some(it.uid), Some(it.gid)))
    };
    make().map_err(|error| io::Error::new(error.kind(), format!("cannot make {}: {error}", folder.display())))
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
