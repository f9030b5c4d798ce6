//! The site's own check. As in YARN, a line that begins with `ERROR` is what counts, and not the exit code: many such
//! scripts end in `test && echo ERROR`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use hawser_config::HealthSettings;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::{Check, Problems};

const LINE_BYTES: u64 = 4096;

pub(super) async fn run_regularly(path: PathBuf, settings: HealthSettings, problems: Problems) {
    loop {
        let problem = match timeout(settings.timeout, run(&path)).await {
            Ok(Ok(complaint)) => complaint.map(|line| format!("its health script says: {line}")),
            Ok(Err(error)) => Some(format!("its health script, {}, cannot be run: {error}", path.display())),
            Err(_) => Some(format!("its health script took longer than {:?}", settings.timeout)),
        };
        problems.set(Check::Script, problem);
        sleep(settings.interval).await;
    }
}

/// Ends a script that is given up, with all that it has started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

async fn run(path: &Path) -> io::Result<Option<String>> {
    let mut script = Running(Command::new(path).stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0).spawn()?);
    let mut output = BufReader::new(script.0.stdout.take().expect("it is piped"));
    let (mut complaint, mut line) = (None, Vec::new());
    while (&mut output).take(LINE_BYTES).read_until(b'\n', &mut line).await? > 0 {
        if complaint.is_none() && line.starts_with(b"ERROR") {
            complaint = Some(String::from_utf8_lossy(line.trim_ascii_end()).into_owned());
        }
        line.clear();
    }
    script.0.wait().await.map(|_| complaint)
}
