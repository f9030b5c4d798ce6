//! A master of one's own. It runs `hostname` in four containers, and fails if any of them does.
//!
//! Run it on a machine that shares its path with the nodes, as with `hawser dev up`. It submits itself, and the
//! cluster then starts it again with the argument `master`.

use std::error::Error;
use std::time::Duration;

use hawser_client::model::{AskKey, Event, ExitCode, FinalStatus, LaunchSpec, MasterSpec, Resources, Submission};
use hawser_client::{Client, ClientConfig, Host, Master};

const CONTAINERS: u32 = 4;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().nth(1).as_deref() == Some("master") { run_master().await } else { submit().await }
}

async fn submit() -> Result<(), Box<dyn Error>> {
    let program = std::env::current_exe()?;
    let launch = LaunchSpec::command([program.as_os_str().as_encoded_bytes(), b"master"]);
    let master = MasterSpec {
        shape: Resources::new(128, 1).into(),
        launch,
        max_attempts: 2,
        keep_containers: false,
        failure_window: None,
    };
    let client = Client::new(Host::system(), &ClientConfig::find()?);
    let id = client.submit(Submission { name: "example".into(), master: Some(master), ..Default::default() }).await?.id;
    let report = client.wait(id).await?;
    println!("{id} {}", report.final_status);
    if report.succeeded() { Ok(()) } else { Err(report.diagnostics.into()) }
}

async fn run_master() -> Result<(), Box<dyn Error>> {
    let (mut master, registration) = Master::from_environment().await?;
    master.ask(AskKey::new(0, Resources::new(256, 1)), CONTAINERS);
    let mut succeeded = 0;
    while succeeded < CONTAINERS {
        // A failover is only a pause inside this call. No event is lost, and none comes twice.
        for event in master.exchange(Duration::from_secs(10)).await?.events {
            match event {
                Event::Granted(container) => {
                    tokio::spawn(master.launcher().start(&container, &LaunchSpec::command(["hostname"])));
                }
                // The containers of an attempt that failed are stopped, and their ends come here too.
                Event::Completed(ended) if ended.id.attempt != registration.attempt => {}
                Event::Completed(ended) if ended.exit.code == ExitCode::SUCCESS => succeeded += 1,
                Event::Completed(ended) => {
                    let cause = format!("{} ended with {}", ended.id, ended.exit);
                    return Ok(master.finish(FinalStatus::Failed, &cause).await?);
                }
                Event::NodeChanged(_) | Event::Warned(_) => {}
            }
        }
    }
    Ok(master.finish(FinalStatus::Succeeded, "").await?)
}
