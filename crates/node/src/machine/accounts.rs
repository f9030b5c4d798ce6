//! Whom a container runs as.

use std::ffi::CString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hawser_api::stored::Account;
use hawser_config::{NodeConfig, RunAs};
use hawser_model::User;

pub(crate) enum Accounts {
    Agents,
    Submitters { min_uid: u32 },
    Shared(Account),
}

impl Accounts {
    pub fn new(config: &NodeConfig) -> io::Result<Self> {
        let min_uid = config.isolation.min_uid;
        let accounts = match &config.isolation.run_as {
            RunAs::Agent => return Ok(Self::Agents),
            _ if !rustix::process::geteuid().is_root() => {
                return Err(io::Error::other(
                    "only root can start containers as other accounts. Start the node as root; or set `run-as = \"agent\"`, \
                     which lets everyone who may submit read this account's files, the node's token included",
                ));
            }
            RunAs::Submitter => Self::Submitters { min_uid },
            RunAs::Account(name) => {
                Self::Shared(look_up(name, min_uid).map_err(|error| io::Error::other(format!("`run-as`: {error}")))?)
            }
        };
        for secret in [&config.file].into_iter().chain(&config.isolation.images.credentials) {
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", secret.display()));
            let metadata = secret.metadata().map_err(named)?;
            if metadata.mode() & 0o007 != 0 || (metadata.mode() & 0o070 != 0 && metadata.gid() != 0) {
                return Err(named(io::Error::other(
                    "it holds a credential, and containers could read it; chmod it 600",
                )));
            }
        }
        Ok(accounts)
    }

    /// `None` for the agent's own.
    pub fn of(&self, submitter: &User) -> io::Result<Option<Account>> {
        match self {
            Self::Agents => Ok(None),
            Self::Submitters { min_uid } => look_up(submitter.as_str(), *min_uid).map(Some),
            Self::Shared(account) => Ok(Some(account.clone())),
        }
    }

    /// Containers work beneath `folder`, so their accounts must be able to get there.
    pub fn check_reach(&self, folder: &Path) -> io::Result<()> {
        let is_closed = |it: &&Path| it.metadata().is_ok_and(|it| it.is_dir() && it.mode() & 0o001 == 0);
        match folder.ancestors().skip(1).find(is_closed).filter(|_| !matches!(self, Self::Agents)) {
            None => Ok(()),
            Some(closed) => Err(io::Error::other(format!(
                "containers could not reach {}; put it elsewhere, or `chmod o+x {}`",
                folder.display(),
                closed.display()
            ))),
        }
    }
}

fn look_up(name: &str, min_uid: u32) -> io::Result<Account> {
    let refuse = |cause: String| io::Error::new(io::ErrorKind::InvalidInput, cause);
    let user = nix::unistd::User::from_name(name)?;
    let user = user.ok_or_else(|| refuse(format!("there is no account named {name} on the node")))?;
    let (uid, gid) = (user.uid.as_raw(), user.gid.as_raw());
    if uid < min_uid {
        return Err(refuse(format!("{name} is a system account: its id, {uid}, is below `min-uid`, {min_uid}")));
    }
    if gid == 0 {
        return Err(refuse(format!("{name} is a system account: its group is root's")));
    }
    let groups = nix::unistd::getgrouplist(&CString::new(name)?, user.gid)?;
    let groups = groups.into_iter().map(|it| it.as_raw()).filter(|&group| group != 0).collect();
    Ok(Account { name: user.name, uid, gid, groups, home: user.dir.to_string_lossy().into_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn system_accounts_and_unknown_ones_are_refused() {
        let of = |name: &str, min_uid| Accounts::Submitters { min_uid }.of(&name.parse().unwrap());
        assert!(of("root", 1).unwrap_err().to_string().contains("root is a system account"));
        assert!(of("nobody", 70_000).unwrap_err().to_string().contains("below `min-uid`, 70000"));
        assert!(of("no-such-account", 1).unwrap_err().to_string().contains("no account named no-such-account"));
        assert_eq!(of("nobody", 1).unwrap().unwrap().name, "nobody");
    }
}
