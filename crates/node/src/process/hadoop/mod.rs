//! Sets up a container as YARN does. This runs in the container's supervisor, with its account's rights.

mod script;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::process::Command;

use hawser_api::{Convert, stored};
use hawser_hadoop_wire::{Credentials, pb};
use hawser_model::{ContainerId, HadoopLaunch, LaunchSpec, User};

use crate::fetch::Fetched;
use crate::local::{Home, entries};

const TOKENS: &str = "container_tokens";
const SCRIPT: &str = "launch_container.sh";

/// Makes the working folder.
pub(super) fn prepare(
    supervision: &stored::Supervision,
    launch: &LaunchSpec,
    hadoop: &HadoopLaunch,
    fetched: &[Fetched],
) -> io::Result<Command> {
    let site = supervision.hadoop.clone().unwrap_or_default();
    let id = ContainerId::from_wire(site.id).map_err(io::Error::other)?;
    let user: User = site.user.parse().map_err(io::Error::other)?;
    let homes = site.local_folders.iter().map(|it| Home::on(OsStr::from_bytes(it).as_ref(), &user, id.application()));
    let homes = homes.collect::<io::Result<Vec<_>>>()?;
    let home = homes.first().ok_or_else(|| io::Error::other("it was given no disk"))?;
    let work = home.work(id);
    fs::create_dir_all(work.join("tmp"))?;

    let credentials = match &hadoop.master {
        Some(access) => Credentials::of_master(&hadoop.credentials, access, id.attempt, &user),
        None => Credentials::read(&hadoop.credentials),
    };
    write_new(&work.join(TOKENS), &credentials.map_err(io::Error::other)?.write())?;

    let text = |path: &Path| path.to_string_lossy().into_owned();
    let logs = text(Path::new(OsStr::from_bytes(&supervision.log_folder)));
    let own = [
        ("NM_HOST", site.host),
        ("NM_PORT", site.port.to_string()),
        ("NM_HTTP_PORT", site.port.to_string()),
        ("LOCAL_DIRS", Vec::from_iter(homes.iter().map(|it| text(&it.application))).join(",")),
        ("LOCAL_USER_DIRS", Vec::from_iter(homes.iter().map(|it| text(&it.user.join("")))).join(",")),
        ("LOG_DIRS", logs.clone()),
        ("USER", user.to_string()),
        ("LOGNAME", user.to_string()),
        ("HOME", "/home/".into()),
        ("PWD", text(&work)),
        ("HADOOP_TOKEN_FILE_LOCATION", text(&work.join(TOKENS))),
    ];
    let mut fixed = site.fixed_environment;
    fixed.extend(own.map(|(name, value)| (name.to_owned(), value)));
    fixed.extend(hadoop.master.iter().flat_map(|access| pb::Launch::master_variables(id.application(), access)));
    let mut asked = launch.environment.clone();
    asked.retain(|name, _| !fixed.contains_key(name));
    write_new(&work.join(SCRIPT), script::render(&asked, &launch.arguments, &logs).as_bytes())?;

    fetched.iter().try_for_each(|it| link_to(&it.copy, &work, &it.name).map_err(|error| it.blame(error)))?;

    let mut command = Command::new("/bin/bash");
    command.arg(work.join(SCRIPT)).current_dir(&work).env_clear();
    // As in YARN: without it, glibc gives each thread of a JVM an arena of its own.
    command.env("MALLOC_ARENA_MAX", "4").envs(site.inherited_environment).envs(fixed);
    Ok(command)
}

fn write_new(path: &Path, content: &[u8]) -> io::Result<()> {
    File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(content)
}

/// A name that ends in `*` links each entry of a folder, straight into the working folder.
fn link_to(fetched: &Path, work: &Path, name: &str) -> io::Result<()> {
    if name.rsplit('/').next() == Some("*") {
        let link = |entry: &std::path::PathBuf| replace_link(entry, &work.join(entry.file_name().unwrap_or_default()));
        return entries(fetched)?.iter().try_for_each(link);
    }
    let mut folder = work.to_owned();
    for part in Path::new(name).parent().into_iter().flatten() {
        folder.push(part);
        // Through a link it would write in the cache, which other containers share.
        if folder.is_symlink() {
            return Err(io::Error::other("its name is inside that of another file"));
        }
    }
    fs::create_dir_all(folder)?;
    replace_link(fetched, &work.join(name))
}

/// One jar may come both by its own name and in a folder, and the later stands.
fn replace_link(target: &Path, link: &Path) -> io::Result<()> {
    if link.is_symlink() {
        fs::remove_file(link)?;
    }
    symlink(target, link)
}
