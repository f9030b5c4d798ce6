//! What tasks write down about themselves, which owes nothing to what the cluster says of them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hawser_model::LaunchSpec;

use crate::workload::TaskCommand;
use crate::{Event, History};

pub(super) const VCORES_PER_NODE: u32 = 4;

/// A task holds a lock on one of its node's slots for as long as it lives, so one that finds none free is one too
/// many. It looks more than once, as slots come free behind it. Its arguments: the folder, the slots, its seconds.
const TASK: &str = r#"
echo "started $CONTAINER_ID $HAWSER_NODE $HAWSER_TASK_INDEX" >> "$1/marks"
for look in 1 2 3 4 5; do
    slot=0
    while [ $((slot += 1)) -le "$2" ]; do
        exec 9>> "$1/slot-$slot-of-$HAWSER_NODE"
        if flock -n 9; then exec sleep "$3"; elif [ $? -gt 128 ]; then exit 1; fi
    done
done
echo "crowded $CONTAINER_ID $HAWSER_NODE" >> "$1/marks"
"#;

pub(super) struct Marks {
    file: BufReader<File>,
    line: String,
    history: History,
}

impl Marks {
    pub fn new(folder: &Path, history: History) -> Result<(Self, TaskCommand)> {
        let has_flock = std::process::Command::new("flock").arg("--version").output().is_ok();
        hawser_model::require!(has_flock, "the workload's tasks need `flock`, from util-linux");
        let folder = std::path::absolute(folder.join("tasks"))?;
        fs::create_dir(&folder)?;
        fs::write(folder.join("marks"), "")?;
        let marks = Self { file: BufReader::new(File::open(folder.join("marks"))?), line: String::new(), history };
        let task = move |lasts: Duration| {
            let (slots, seconds) = (VCORES_PER_NODE.to_string(), lasts.as_secs_f64().to_string());
            LaunchSpec::command(["sh", "-c", TASK, "task", &folder.to_string_lossy(), &slots, &seconds])
        };
        Ok((marks, Box::new(task)))
    }

    pub async fn follow_during(mut self, story: impl Future<Output = Result<()>>) -> Result<()> {
        let mut story = std::pin::pin!(story);
        loop {
            let ended = tokio::time::timeout(Duration::from_millis(50), &mut story).await;
            self.catch_up()?;
            if let Ok(result) = ended {
                return result;
            }
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        while self.file.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            match Vec::from_iter(std::mem::take(&mut self.line).split_whitespace())[..] {
                ["started", container, node, ref task @ ..] => {
                    let task = task.first().and_then(|index| index.parse().ok());
                    self.history.add(Event::Started { container: container.parse()?, node: node.into(), task });
                }
                ref crowded => self.history.violation(format_args!("a node is overcommitted: {}", crowded.join(" "))),
            }
        }
        Ok(())
    }
}
