//! What the agent finds on its machine when it starts: accounts, cgroups, GPUs, memory and cores.

pub(crate) mod accounts;
pub(crate) mod cgroups;
pub(crate) mod gpus;

use std::io;
use std::path::PathBuf;

use hawser_config::{CpuLimit, ExecutorKind, NodeConfig};
use hawser_model::Resources;
use procfs::Current;

use accounts::Accounts;
use cgroups::Cgroups;
use gpus::Gpus;

/// As in YARN, the rest is left to the system and to whatever else serves there, such as a DataNode.
const OFFERED_MEMORY_PERCENT: u64 = 80;

pub(crate) struct Machine {
    pub capacity: Resources,
    pub accounts: Accounts,
    pub cgroups: Option<Cgroups>,
    pub why_no_cgroups: Option<String>,
    /// Set if the node runs images.
    pub runc: Option<PathBuf>,
    pub gpus: Gpus,
    /// Microseconds of CPU in each second. With 0 there is no quota.
    pub cpu_us_per_vcore: u64,
}

impl Machine {
    /// An executor that the settings name must work. Otherwise the strongest that does is taken.
    pub fn survey(config: &NodeConfig) -> io::Result<Self> {
        let settings = &config.isolation;
        let cores = std::thread::available_parallelism()?.get() as u64;
        let memory = procfs::Meminfo::current().map_err(io::Error::other)?.mem_total;
        let memory_mb = memory.min(cgroups::own_memory_limit().unwrap_or(u64::MAX)) >> 20;
        let gpus = Gpus::find(&settings.gpu_devices)?;
        let found = Resources::new(memory_mb * OFFERED_MEMORY_PERCENT / 100, cores).with(Resources::GPU, gpus.count());
        let capacity = config.capacity(&found);
        gpus.check_offer(capacity.amount_of(Resources::GPU))?;
        let accounts = Accounts::new(config)?;

        let has_quota = settings.cpu_limit == CpuLimit::Quota;
        let needed = [
            settings.executor,
            (has_quota || settings.cgroup.is_some()).then_some(ExecutorKind::Cgroups),
            (!settings.images.sources.is_empty()).then_some(ExecutorKind::Oci),
        ];
        let needed = needed.into_iter().flatten().max();
        if settings.executor.is_some() && settings.executor < needed {
            return Err(io::Error::other(
                "`executor` is too weak: `cpu-limit = \"quota\"` and `cgroup` need cgroups, and `image-sources` needs oci",
            ));
        }
        let is_wanted = settings.executor != Some(ExecutorKind::Process);
        let (cgroups, why_no_cgroups) =
            match is_wanted.then(|| Cgroups::claim(settings.cgroup.as_deref(), &config.data)).transpose() {
                Ok(cgroups) => (cgroups, None),
                Err(error) if needed.is_some() => return Err(io::Error::other(format!("cannot use cgroups: {error}"))),
                Err(error) => (None, Some(error.to_string())),
            };
        let runc = (needed == Some(ExecutorKind::Oci)).then(find_runc).transpose()?;
        let cpu_us_per_vcore = if has_quota { (cores * 1_000_000 / capacity.vcores.max(1)).max(1) } else { 0 };
        Ok(Self { capacity, accounts, cgroups, why_no_cgroups, runc, gpus, cpu_us_per_vcore })
    }

    /// As `node list` shows it.
    pub fn executor(&self) -> String {
        let base = self.cgroups.as_ref().map_or("process", Cgroups::name);
        if self.runc.is_some() { format!("{base}+oci") } else { base.into() }
    }
}

fn find_runc() -> io::Result<PathBuf> {
    if !rustix::process::geteuid().is_root() {
        return Err(io::Error::other("only a node that runs as root can run images"));
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|it| it.join("runc")).find(|it| it.is_absolute() && it.is_file());
    found.ok_or_else(|| io::Error::other("images need runc, which is not on PATH"))
}
