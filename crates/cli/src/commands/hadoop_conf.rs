//! `hawser hadoop-conf`.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use hawser_client::{Client, Host};
use hawser_config::LogStoreUrl;
use hawser_hadoop::conf;
use serde_json::json;

use crate::failure::{Failure, Kind};
use crate::{Common, output};

/// Under the home folder, and not wherever `XDG_CONFIG_HOME` says, so that one path in a shared folder suits every user.
const TOKEN_FOLDER: &str = ".config/hawser";

#[derive(Args)]
pub struct HadoopConf {
    /// A Hadoop configuration folder. It is made if it does not exist, and its other settings are kept
    dir: PathBuf,
    /// Only name the token, and leave the folder's own addresses and retry settings
    #[arg(long)]
    token_only: bool,
    /// The nodes' `log-store`, in which `yarn logs` finds finished applications
    #[arg(long, value_name = "URL")]
    logs: Option<LogStoreUrl>,
}

impl HadoopConf {
    pub async fn run(self, common: &Common) -> Result<()> {
        let (config, mut folder) = (common.client_config()?, conf::Folder::read(&self.dir)?);
        let status = Client::new(Host::system(), &config).status().await?;
        let home = std::env::home_dir()
            .ok_or_else(|| Failure(Kind::Usage, "there is no home folder to keep the token in".into()))?;
        let name = format!("{TOKEN_FOLDER}/{}-{}", conf::TOKEN_FILE, &status.cluster.to_string()[..8]);
        // Java's idea of the home folder is not always $HOME, and Hadoop 2 can read no variable but Java's.
        folder.name_token_files(&["user.home", "env.HOME"].map(|home| format!("${{{home}}}/{name}")));
        let mut addresses = status.hadoop_addresses.clone();
        if self.token_only {
            addresses.extend(folder.addresses());
        } else {
            folder.name_servers(&Vec::from_iter(status.servers.iter().map(|server| server.address.clone())));
        }
        self.logs.iter().for_each(|LogStoreUrl(url)| folder.name_log_store(url));

        let token_file = home.join(name);
        for (path, mode) in [(&home.join(TOKEN_FOLDER), 0o700), (&self.dir, 0o755)] {
            DirBuilder::new()
                .recursive(true)
                .mode(mode)
                .create(path)
                .with_context(|| format!("cannot make {}", path.display()))?;
        }
        let user = conf::write_token(&token_file, &config.token, &addresses)?;
        folder.write()?;
        let dir = std::path::absolute(&self.dir)?;
        if common.json {
            let (dir, token_file) = (dir.to_string_lossy(), token_file.to_string_lossy());
            return Ok(output::json(
                json!({"cluster_id": status.cluster.to_string(), "user": user.as_str(), "dir": dir, "token_file": token_file}),
            )?);
        }
        output::note(format_args!("Wrote your token for cluster {} to {}.", status.cluster, token_file.display()));
        // A client stages a job under the name that it takes for its own, and the master looks under the token's.
        if user != super::local_user()? {
            output::line(format_args!("export HADOOP_USER_NAME={}", quoted(user.as_str())))?;
        }
        Ok(output::line(format_args!("export HADOOP_CONF_DIR={}", quoted(&dir.to_string_lossy())))?)
    }
}

/// For a shell.
fn quoted(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
