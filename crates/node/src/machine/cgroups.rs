//! Finds where the agent may make cgroups. Each container's is right beneath that, so an idle node leaves none.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use hawser_api::stored::{Cgroup, cgroup};
use hawser_model::ContainerId;
use procfs::process::Process;

const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];
/// In version 2 a cgroup has either processes or limited children, so the agent moves down into this one.
const AGENTS_LEAF: &str = "hawser-agent";

pub(crate) struct Cgroups {
    is_unified: bool,
    hierarchies: Vec<Hierarchy>,
    /// Several nodes may share a machine, and their clusters' ids may be alike.
    prefix: String,
    /// runc takes a relative path from its own cgroup, in each hierarchy of version 1.
    runc_parent: PathBuf,
}

struct Hierarchy {
    controllers: Vec<String>,
    mount: Mount,
    /// The agent's cgroup, and the one that containers' go in, as `/proc` names them.
    own: PathBuf,
    parent: PathBuf,
}

/// In a container, what is mounted may be only a part of the hierarchy.
struct Mount {
    point: PathBuf,
    root: PathBuf,
}

impl Mount {
    fn folder(&self, cgroup: &Path) -> PathBuf {
        self.point.join(cgroup.strip_prefix(&self.root).or(cgroup.strip_prefix("/")).unwrap_or(cgroup))
    }
}

/// Whether they are of version 2, and the hierarchies that hold the controllers.
fn own_hierarchies() -> io::Result<(bool, Vec<Hierarchy>)> {
    let me = Process::myself().map_err(io::Error::other)?;
    let (own, mounts) = (me.cgroups().map_err(io::Error::other)?.0, me.mountinfo().map_err(io::Error::other)?.0);
    let is_unified = !own.iter().any(|it| it.controllers.iter().any(|name| name == "memory"));
    let mut hierarchies = Vec::new();
    for cgroup in own {
        let is_here = |name: &&str| match is_unified {
            true => cgroup.hierarchy == 0,
            false => cgroup.controllers.iter().any(|it| it == name),
        };
        let controllers = Vec::from_iter(CONTROLLERS.into_iter().filter(is_here).map(String::from));
        let Some(first) = controllers.first() else { continue };
        let mount = mounts.iter().rfind(|it| match is_unified {
            true => it.fs_type == "cgroup2",
            false => it.fs_type == "cgroup" && it.super_options.contains_key(first),
        });
        if let Some(mount) = mount.map(|it| Mount { point: it.mount_point.clone(), root: it.root.clone().into() }) {
            hierarchies.push(Hierarchy {
                controllers,
                mount,
                own: cgroup.pathname.clone().into(),
                parent: cgroup.pathname.into(),
            });
        }
    }
    Ok((is_unified, hierarchies))
}

/// The tightest on the agent's cgroup or any above it.
pub(super) fn own_memory_limit() -> Option<u64> {
    let (is_unified, hierarchies) = own_hierarchies().ok()?;
    let memory = hierarchies.into_iter().find(|it| it.controllers.iter().any(|name| name == "memory"))?;
    let file = if is_unified { "memory.max" } else { "memory.limit_in_bytes" };
    let limit = |cgroup| fs::read_to_string(memory.mount.folder(cgroup).join(file)).ok()?.trim().parse().ok();
    memory.own.ancestors().filter_map(limit).min()
}

/// Writes to a file of a cgroup, and names it if that fails.
pub(crate) fn set(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let (path, value) = (folder.join(file), value.to_string());
    let written =
        fs::File::options().write(true).open(&path).and_then(|mut it| io::Write::write_all(&mut it, value.as_bytes()));
    written
        .map_err(|error| io::Error::new(error.kind(), format!("cannot write {value:?} to {}: {error}", path.display())))
}

impl Hierarchy {
    /// For version 2. If it fails, the agent is left where it was.
    fn delegate(&mut self) -> io::Result<()> {
        let parent = self.mount.folder(&self.parent);
        let enable = || set(&parent, "cgroup.subtree_control", CONTROLLERS.map(|it| format!("+{it}")).join(" "));
        let available = fs::read_to_string(parent.join("cgroup.controllers"))
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", parent.display())))?;
        if let Some(missing) = CONTROLLERS.iter().find(|name| !available.split_whitespace().any(|it| it == **name)) {
            return Err(io::Error::other(format!("{} has not been given the {missing} controller", parent.display())));
        }
        match enable() {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && self.own == self.parent => {}
            result => return result,
        }
        let leaf = parent.join(AGENTS_LEAF);
        fs::create_dir_all(&leaf)?;
        if set(&leaf, "cgroup.procs", 0).and_then(|()| enable()).is_err() {
            drop(set(&parent, "cgroup.procs", 0).and_then(|()| fs::remove_dir(&leaf)));
            return Err(io::Error::other(format!("other processes are in the agent's cgroup, {}", self.own.display())));
        }
        self.own.push(AGENTS_LEAF);
        Ok(())
    }
}

impl Cgroups {
    pub fn claim(chosen: Option<&Path>, data: &Path) -> io::Result<Self> {
        let (is_unified, mut hierarchies) = own_hierarchies()?;
        let is_mounted = |name: &&str| hierarchies.iter().any(|it| it.controllers.iter().any(|its| its == name));
        if let Some(missing) = CONTROLLERS.into_iter().find(|name| !is_mounted(name)) {
            return Err(io::Error::other(format!("the {missing} controller is not mounted")));
        }
        let prefix = format!("hawser-{}", &blake3::hash(data.as_os_str().as_bytes()).to_hex()[..8]);
        let mut runc_parent = chosen.map(Path::to_owned).unwrap_or_default();
        for hierarchy in &mut hierarchies {
            match chosen {
                Some(chosen) => hierarchy.parent = chosen.to_owned(),
                None if is_unified && hierarchy.own.ends_with(AGENTS_LEAF) => _ = hierarchy.parent.pop(),
                None => {}
            }
            if is_unified {
                hierarchy.delegate()?;
                runc_parent.clone_from(&hierarchy.parent);
            }
            let trial = hierarchy.mount.folder(&hierarchy.parent).join(&prefix);
            let named =
                |error: io::Error| io::Error::new(error.kind(), format!("cannot make {}: {error}", trial.display()));
            drop(fs::remove_dir(&trial));
            fs::create_dir(&trial).and_then(|()| fs::remove_dir(&trial)).map_err(named)?;
            // As every supervisor will, when it has started its container.
            set(&hierarchy.mount.folder(&hierarchy.own), "cgroup.procs", 0)?;
        }
        Ok(Self { is_unified, hierarchies, prefix, runc_parent })
    }

    pub fn name(&self) -> &'static str {
        if self.is_unified { "cgroups-v2" } else { "cgroups-v1" }
    }

    pub fn of(&self, id: ContainerId) -> Cgroup {
        let (name, text) = (format!("{}-{id}", self.prefix), |path: PathBuf| path.to_string_lossy().into_owned());
        let hierarchies = self.hierarchies.iter().map(|it| cgroup::Hierarchy {
            controllers: it.controllers.clone(),
            folder: text(it.mount.folder(&it.parent).join(&name)),
            home: text(it.mount.folder(&it.own)),
        });
        Cgroup {
            is_unified: self.is_unified,
            hierarchies: hierarchies.collect(),
            runc_path: text(self.runc_parent.join(&name)),
        }
    }
}
