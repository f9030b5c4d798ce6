//! Decides where and as whom a container runs, makes its folders, and writes that down for its supervisor.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use hawser_api::Convert;
use hawser_api::stored::{self, Account};
use hawser_api::token::Permit;
use hawser_client::Connection;
use hawser_config::NodeConfig;
use hawser_hadoop_wire::shuffle;
use hawser_model::{ContainerId, HadoopLaunch, LaunchSpec, MasterSpec, NodeSpec, Program, Resources};

use super::folder::ContainerFolder;
use super::{CONTAINERS, FOLDER_VARIABLE};
use crate::health::Disks;
use crate::local::{self, Home, Local};
use crate::logs::LogFolder;
use crate::machine::Machine;
use crate::{Services, fetch, image};

/// The built-in master asks for little, and needs more for a moment when it sends files to many tasks at once.
const OWN_PROGRAM_STEP_MB: u64 = 1024;

type Variables = BTreeMap<String, String>;

/// All that the node knows when it starts a container.
pub(crate) struct Site {
    /// Its data folder is absolute, since containers are told paths in it.
    pub config: NodeConfig,
    pub node: NodeSpec,
    pub machine: Machine,
    pub disks: Arc<Disks>,
    pub local: Local,
    pub logs: LogFolder,
    pub services: Services,
    pub servers: Connection,
    pub hawser_path: PathBuf,
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn bytes(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().to_vec()
}

/// For what is wrong with the launch, and not with the node.
fn refusal(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, cause.to_string())
}

impl Site {
    pub(super) fn folder(&self, id: ContainerId) -> ContainerFolder {
        ContainerFolder(self.config.data.join(CONTAINERS).join(id.to_string()))
    }

    /// Gives the supervisor's end of the control pipe.
    pub(super) fn set_up(&self, permit: &Permit, mut launch: LaunchSpec) -> io::Result<File> {
        let (id, account) = (permit.id, self.machine.accounts.of(&permit.user)?);
        let has_shared_files = fetch::shared_files(&launch).next().is_some();
        let (disks, free_bytes) = self.choose_disks(id, launch.hadoop().is_some() || has_shared_files)?;
        let work = match launch.hadoop() {
            Some(_) => Home::on(&disks[0], &permit.user, id.application())?.work(id),
            None => local::scratch(&disks[0], id),
        };
        let image = self.image(permit, &launch, &disks, &work)?;
        let gpus = self.machine.gpus.take(id, permit.size.amount_of(Resources::GPU))?;

        let mut fixed = self.own_variables(id, &work, launch.hadoop().is_none());
        if let Some(visible) = gpus.visible {
            fixed.insert("CUDA_VISIBLE_DEVICES".into(), visible);
            fixed.insert("CUDA_DEVICE_ORDER".into(), "PCI_BUS_ID".into());
            fixed.insert("HAWSER_GPU_DEVICES".into(), gpus.own.join(","));
        }
        let inherited = self.inherited_variables(account.as_ref(), image.is_some());
        let hadoop = match launch.hadoop() {
            Some(details) => Some(stored::HadoopSite {
                inherited_environment: inherited,
                fixed_environment: fixed.into_iter().chain(self.service_variables()).collect(),
                ..self.hadoop_site(permit, details, &disks, account.as_ref())?
            }),
            None => {
                launch.environment = [inherited, launch.environment, fixed].into_iter().flatten().collect();
                None
            }
        };
        let settings = &self.config.isolation;
        let limits = stored::Limits {
            memory_step_mb: match launch.program {
                Program::Named => 1,
                Program::Hawser => OWN_PROGRAM_STEP_MB,
                Program::Hadoop(_) => settings.hadoop_memory_step.0,
            },
            processes: settings.process_limit,
            scratch_bytes: settings.scratch_limit.map_or(free_bytes / 2, |it| it.0.saturating_mul(1 << 20)),
            cpu_us_per_vcore: self.machine.cpu_us_per_vcore,
        };
        let supervision = stored::Supervision {
            launch: launch.to_wire(),
            hawser_path: bytes(&self.hawser_path),
            log_folder: bytes(&self.logs.create(id, &permit.user, account.as_ref())?),
            stop_grace_ms: self.config.stop_grace.to_wire(),
            size: permit.size.to_wire(),
            hadoop,
            fetch: has_shared_files.then(|| self.fetch_settings(permit, &disks[0], account.as_ref())).transpose()?,
            log_bytes: self.config.storage.log_size.0.saturating_mul(1 << 20),
            account,
            limits: Some(limits),
            cgroup: self.machine.cgroups.as_ref().map(|it| it.of(id)),
            gpus: gpus.own,
            hidden_gpus: gpus.hidden,
            image,
        };
        // First, so that whatever is made on a disk can be found again.
        let control = self.folder(id).create(&supervision, &work)?;
        local::make_passage(&disks[0].join(local::SCRATCH))?;
        if supervision.hadoop.is_none() {
            local::make_private(&work, supervision.account.as_ref())?;
        }
        Ok(control)
    }

    /// The usable disks, beginning with the one to work on, and what is free on that. An application that shares
    /// files keeps to one, so that they are fetched once.
    fn choose_disks(&self, id: ContainerId, shares_files: bool) -> io::Result<(Vec<PathBuf>, u64)> {
        let mut disks = self.disks.usable();
        let key = if shares_files { id.application().to_string() } else { id.to_string() };
        let turn = (crc32fast::hash(key.as_bytes()) as usize).checked_rem(disks.len());
        disks.rotate_left(turn.ok_or_else(|| io::Error::other("all its disks are full or have failed"))?);
        let free_bytes = disks[0].1;
        Ok((disks.into_iter().map(|(folder, _)| folder).collect(), free_bytes))
    }

    /// The image that the launch asks for, if any, with the container's own folders among its mounts.
    fn image(
        &self,
        permit: &Permit,
        launch: &LaunchSpec,
        disks: &[PathBuf],
        work: &Path,
    ) -> io::Result<Option<stored::Image>> {
        let Some(mut image) = image::asked_for(&launch.environment, &self.config.isolation.images).map_err(refusal)?
        else {
            return Ok(None);
        };
        let mut own = vec![(self.logs.of(permit.id), true)];
        if launch.hadoop().is_some() {
            // Not the working folder itself, which its account could swap for a link.
            for disk in disks {
                let home = Home::on(disk, &permit.user, permit.id.application())?;
                own.extend([(home.user_cache(), false), (home.application, true)]);
            }
        } else {
            own.push((work.to_owned(), true));
        }
        let mount = |(path, is_writable): (PathBuf, _)| stored::image::Mount {
            source: text(&path),
            target: text(&path),
            is_writable,
        };
        image.mounts.extend(own.into_iter().map(mount));
        image.cache_folder = text(&self.config.data.join(image::CACHE));
        image.bundle_folder = text(&local::scratch(&disks[0], permit.id).with_extension("image"));
        image.runc = self.machine.runc.as_deref().map(text).unwrap_or_default();
        Ok(Some(image))
    }

    /// What a container may override. The machine's paths mean nothing in an image.
    fn inherited_variables(&self, account: Option<&Account>, is_in_image: bool) -> Variables {
        let agents = self.config.inherit_env.iter().filter_map(|name| Some((name.as_str(), std::env::var(name).ok()?)));
        let conf_dir = self.config.hadoop.conf_dir.iter().map(|it| ("HADOOP_CONF_DIR", text(it)));
        let own =
            account.map(|it| [("HOME", it.home.clone()), ("USER", it.name.clone()), ("LOGNAME", it.name.clone())]);
        agents
            .chain(conf_dir)
            .filter(|_| !is_in_image)
            .chain(own.into_iter().flatten())
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    /// What a container cannot override.
    fn own_variables(&self, id: ContainerId, work: &Path, is_native: bool) -> Variables {
        let config =
            (is_native && id.is_master()).then(|| ("HAWSER_CONFIG", text(&work.join(MasterSpec::CONFIG_FILE))));
        let own = [
            ("CONTAINER_ID", id.to_string()),
            ("HAWSER_APPLICATION_ID", id.application().to_string()),
            ("HAWSER_NODE", self.node.name.to_string()),
            (FOLDER_VARIABLE, text(work)),
            ("PWD", text(work)),
        ];
        own.into_iter().chain(config).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    fn service_variables(&self) -> impl Iterator<Item = (String, String)> {
        let encode = |info| base64::engine::general_purpose::STANDARD.encode(info);
        let all = self.services.info(self.node.host_and_port().1).into_iter();
        all.map(move |(name, info)| (format!("NM_AUX_SERVICE_{name}"), encode(info)))
    }

    fn fetch_settings(
        &self,
        permit: &Permit,
        disk: &Path,
        account: Option<&Account>,
    ) -> io::Result<stored::FetchSettings> {
        let home = Home::on(disk, &permit.user, permit.id.application())?;
        home.create_user_cache(account)?;
        // Each node has an order of its own, which spreads the load.
        let mut servers = self.servers.servers();
        servers.sort_by_key(|server| *blake3::hash(format!("{} {server}", self.node.name).as_bytes()).as_bytes());
        Ok(stored::FetchSettings {
            servers,
            ..fetch::settings(&self.config, &home, &permit.user, permit.id.application())
        })
    }

    fn hadoop_site(
        &self,
        permit: &Permit,
        launch: &HadoopLaunch,
        disks: &[PathBuf],
        account: Option<&Account>,
    ) -> io::Result<stored::HadoopSite> {
        let application = permit.id.application();
        if let Some(data) = launch.service_data.get(shuffle::SERVICE) {
            let key = shuffle::key_in(data).map_err(refusal)?;
            self.local.allow_shuffle(application, &stored::ShuffleAccess { user: permit.user.to_wire(), key })?;
        }
        disks.iter().try_for_each(|disk| Home::on(disk, &permit.user, application)?.create(account))?;
        let (host, port) = self.node.host_and_port();
        Ok(stored::HadoopSite {
            id: permit.id.to_wire(),
            user: permit.user.to_wire(),
            local_folders: disks.iter().map(|disk| bytes(disk)).collect(),
            host: host.into(),
            port: port.into(),
            ..Default::default()
        })
    }
}
