//! `hawser server start` and `hawser node start`.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use hawser_config::{NodeConfig, ServerConfig};
use hawser_host::Host;
use hawser_node::Node;
use hawser_server::{JoinKey, folder};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Failure, Kind};
use crate::{block_on, logging};

#[derive(Subcommand)]
pub enum Server {
    /// Run a server in the foreground
    Start(Start),
}

#[derive(Args)]
pub struct Start {
    /// Its configuration
    file: PathBuf,
    /// End when standard input closes, and stop the containers too
    #[arg(long = hawser_dev::UNTIL_STDIN_CLOSES)]
    until_stdin_closes: bool,
}

#[derive(PartialEq)]
enum Ending {
    Signal,
    StdinClosed,
}

/// A server has a socket for each node, and a node a pipe for each container. The usual soft limit is 1,024.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    let current = limit.maximum.map_or(Some(1 << 20), |most| Some(most.min(1 << 20))).max(limit.current);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

impl Start {
    fn ending(&self) -> io::Result<impl Future<Output = Ending> + use<>> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (closed, closure) = tokio::sync::oneshot::channel();
        if self.until_stdin_closes {
            std::thread::spawn(move || {
                drop(io::copy(&mut io::stdin(), &mut io::sink()));
                closed.send(())
            });
        }
        Ok(async move {
            tokio::select! {
                biased;
                Ok(()) = closure => Ending::StdinClosed,
                _ = terminate.recv() => Ending::Signal,
                _ = interrupt.recv() => Ending::Signal,
            }
        })
    }

    pub fn server(self) -> Result<()> {
        let config = ServerConfig::read(&self.file)?;
        logging::start(config.logging, io::stderr);
        raise_descriptor_limit();
        // Half the cores are left for the flusher, for snapshots, and for the kernel's share of the network.
        let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2).clamp(1, 8);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
        // sled panics on some kinds of damage.
        let (usual_hook, data) = (std::panic::take_hook(), config.data.clone());
        std::panic::set_hook(Box::new(move |panic| {
            let cause = io::Error::other(panic.payload_as_str().unwrap_or("it cannot be read").to_owned());
            crate::output::note(format_args!("error: {}", folder::unusable(&data, cause)));
            std::process::exit(Kind::Usage as i32);
        }));
        let host = Host::system();
        config.settings.host_files.read()?;
        let folder = folder::open(&host, &config.data, JoinKey::of_config(&config)?.as_ref())?;
        std::panic::set_hook(usual_hook);
        let result = runtime.block_on(async {
            let ending = self.ending()?;
            let listener = host.listen(config.listen.as_str()).await?;
            let mut further = Vec::new();
            for address in &config.settings.hadoop.listen {
                further.push(host.listen(address.as_str()).await?);
            }
            let server = hawser_server::Server::start(host, folder.identity.clone(), folder.store.clone(), config.settings).await;
            let server = server.map_err(|error| folder::unusable(&config.data, error))?;
            let _serving = hawser_hadoop::on_server(&server, listener, further);
            tracing::info!(address = %config.listen, data = %config.data.display(), "server started");
            tokio::select! {
                biased;
                error = server.failure() => Err(Failure(Kind::Failed, folder::unusable(&config.data, error).to_string()).into()),
                cause = server.dismissal() => {
                    folder.mark_removed(&cause)?;
                    Err(Failure(Kind::Refused, format!("this server was removed from its cluster: {cause}")).into())
                }
                ending = ending => {
                    if ending == Ending::Signal {
                        server.step_down().await;
                    }
                    tracing::info!("server stopped");
                    Ok(())
                }
            }
        });
        // Everything acknowledged is on disk already. The lock must outlast every thread that may still write there.
        std::mem::forget((runtime, folder));
        result
    }

    pub fn node(self) -> Result<()> {
        let config = NodeConfig::read(&self.file)?;
        logging::start(config.logging, io::stderr);
        raise_descriptor_limit();
        let data = config.data.clone();
        let ending = block_on(async {
            let ending = self.ending()?;
            let mut node = Node::start(Host::system(), config, hawser_hadoop::on_node).await?;
            let ending = tokio::select! {
                biased;
                error = node.failure() => return Err(error.into()),
                ending = ending => ending,
            };
            node.retire().await;
            Ok(ending)
        })?;
        if ending == Ending::StdinClosed {
            // The first runtime has ended, so no start is still under way.
            block_on(async { Ok(hawser_node::stop_all_containers(&Host::system(), &data).await?) })?;
        }
        tracing::info!("node stopped");
        Ok(())
    }
}
