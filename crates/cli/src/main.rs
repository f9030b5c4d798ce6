//! The one binary: arguments, wiring and output. Holds no logic that a library's user would need.

mod commands;
mod failure;
mod json;
mod logging;
mod output;
mod printer;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use commands::{
    app, audit, backup, bench, chaos, daemon, dev, hadoop_conf, import, init, logs, member, node, queue, run, service,
    simulate, status,
};
use hawser_client::{Client, ClientConfig, Connection, Host};

/// A replicated cluster resource manager that replaces Hadoop YARN.
#[derive(Parser)]
#[command(name = "hawser", version, after_help = failure::EXIT_CODES)]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// The client file, with the cluster's servers and your token [default: $HAWSER_CONFIG, then the usual places]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl Common {
    fn client_config(&self) -> Result<ClientConfig> {
        Ok(self.config.as_deref().map_or_else(ClientConfig::find, ClientConfig::read)?)
    }

    fn client(&self) -> Result<Client> {
        let config = self.client_config()?;
        Ok(Client { connection: Connection::open_remembering(Host::system(), &config, config.memory()) })
    }
}

#[derive(Subcommand)]
enum Command {
    /// Run copies of a command on the cluster
    Run(Box<run::Run>),
    /// Run, update, scale and pause long-running services
    #[command(subcommand)]
    Service(service::Service),
    /// List, inspect, wait for, move and kill applications
    #[command(subcommand)]
    App(app::App),
    /// Print the output of an application or a container
    Logs(logs::Logs),
    /// Show, check and change the queues
    #[command(subcommand)]
    Queue(queue::Queue),
    /// Play a scenario on the real scheduler, with no cluster
    Simulate {
        /// Queues, nodes and steps, in JSON
        file: PathBuf,
    },
    /// Point Spark, Flink, MapReduce and the yarn command at the cluster
    HadoopConf(hadoop_conf::HadoopConf),
    /// Show the servers and their leader, with or without a quorum
    Status,
    /// Check the replicas, their disks and their clocks
    Doctor,
    /// Add, remove, replace and move servers, and hand over the lead
    #[command(subcommand)]
    Member(member::Member),
    /// Take, check and restore backups
    #[command(subcommand)]
    Backup(backup::Backup),
    /// Make a stopped server the only one, when the quorum is lost for good
    Recover(backup::Target),
    /// List, drain, label and resize nodes, or run one
    #[command(subcommand)]
    Node(node::Node),
    /// Show who changed what
    Audit(audit::Audit),
    /// Run a server
    #[command(subcommand)]
    Server(daemon::Server),
    /// Make a new cluster's data folders, files and tokens
    Init(init::Init),
    /// Turn a YARN site's settings into ours, and list what is ignored
    Import(import::Import),
    /// Run a whole cluster on this machine
    #[command(subcommand)]
    Dev(dev::Dev),
    /// Inject faults, and check that the promises hold
    #[command(subcommand)]
    Chaos(chaos::Chaos),
    /// Measure a throwaway cluster
    Bench(bench::Bench),
    #[command(name = hawser_client::job::MASTER_COMMAND, hide = true)]
    JobMaster,
    #[command(name = hawser_model::service::ServiceSpec::MASTER_COMMAND, hide = true)]
    ServiceMaster,
    #[command(name = hawser_client::Launcher::HOLD_COMMAND, hide = true)]
    Hold,
    #[command(name = hawser_node::FETCH_COMMAND, hide = true)]
    Fetch,
    #[command(name = hawser_node::SUPERVISOR_COMMAND, hide = true)]
    Supervise { folder: PathBuf },
}

/// One thread does for everything but a server.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    let result = match command {
        Command::Run(run) => block_on(run.run(&common)),
        Command::Service(service) => block_on(service.run(&common)),
        Command::App(app) => block_on(app.run(&common)),
        Command::Logs(logs) => block_on(logs.run(&common)),
        Command::Queue(queue) => block_on(queue.run(&common)),
        Command::Simulate { file } => simulate::run(&file, &common),
        Command::HadoopConf(conf) => block_on(conf.run(&common)),
        Command::Status => block_on(status::run(&common)),
        Command::Doctor => block_on(status::doctor(&common)),
        Command::Member(member) => block_on(member.run(&common)),
        Command::Backup(backup) => block_on(backup.run(&common)),
        Command::Recover(target) => block_on(backup::recover(target, &common)),
        Command::Node(node) => node.run(&common),
        Command::Audit(audit) => block_on(audit.run(&common)),
        Command::Server(daemon::Server::Start(start)) => start.server(),
        Command::Init(init) => block_on(init.run(&common)),
        Command::Import(import) => import.run(&common),
        Command::Dev(dev) => block_on(dev.run(&common)),
        Command::Chaos(chaos) => chaos.run(&common),
        Command::Bench(bench) => block_on(bench.run(&common)),
        Command::JobMaster => block_on(run::master()),
        Command::ServiceMaster => block_on(service::master()),
        Command::Hold => loop {
            std::thread::park();
        },
        Command::Fetch => hawser_node::fetch_files().map_err(Into::into),
        Command::Supervise { folder } => hawser_node::supervise(&folder).map_err(Into::into),
    };
    result.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}
