//! The formats of public traces: SWIM's, Alibaba's lists of pods and nodes, and Rumen's.

use std::path::Path;

use anyhow::Result;
use hawser_config::ConfigError;
use hawser_model::{Invalid, QueuePath, Resources, User, require};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(super) type Seconds = u64;

/// SWIM gives only bytes, so its tasks are modelled: one for each block or GiB, which starts in 5 s and handles 8 MiB
/// a second. Its jobs go round this many users.
const BLOCK: u64 = 128 << 20;
const REDUCER_INPUT: u64 = 1 << 30;
const BYTES_A_SECOND: u64 = 8 << 20;
const START_UP: Seconds = 5;
const USERS: usize = 20;
const MOST_TASKS: u64 = 10_000_000;

pub(super) struct Job {
    pub submitted: Seconds,
    pub user: User,
    pub queue: Option<QueuePath>,
    pub size: Resources,
    /// The length of each task. None is empty.
    pub stages: Vec<Vec<Seconds>>,
}

fn in_file<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    Ok(read().map_err(|cause| ConfigError { origin: path.display().to_string(), cause: cause.to_string() })?)
}

fn rows<T: DeserializeOwned>(path: &Path, is_tsv: bool) -> Result<Vec<T>> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(if is_tsv { b'\t' } else { b',' }).has_headers(!is_tsv).trim(csv::Trim::All);
    Ok(reader.from_path(path)?.deserialize().collect::<Result<_, _>>()?)
}

pub(super) fn read(path: &Path) -> Result<Vec<Job>> {
    in_file(path, || match &*path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase() {
        "tsv" => rows(path, true)?.into_iter().enumerate().map(|(number, row)| Ok(swim(number, row)?)).collect(),
        "csv" => rows(path, false)?.into_iter().map(|row| Ok(pod(row)?)).collect(),
        "json" => {
            let file = std::io::BufReader::new(std::fs::File::open(path)?);
            serde_json::Deserializer::from_reader(file).into_iter().map(|job| Ok(rumen(job?)?)).collect()
        }
        _ => anyhow::bail!("a trace is SWIM's .tsv, a .csv of pods, or Rumen's .json"),
    })
}

/// Its name, its time, the gap before it, and the bytes of its input, its shuffle and its output.
fn swim(
    number: usize,
    (_, submitted, _, input, shuffle, output): (String, Seconds, u64, u64, u64, u64),
) -> Result<Job, Invalid> {
    let stage = |tasks: u64, bytes: u64| -> Result<_, Invalid> {
        require!(tasks <= MOST_TASKS, "a job has over {MOST_TASKS} tasks");
        Ok((tasks > 0).then(|| vec![START_UP + bytes / tasks / BYTES_A_SECOND; tasks as usize]))
    };
    let stages = [
        stage(input.div_ceil(BLOCK).max(1), input)?,
        stage(shuffle.div_ceil(REDUCER_INPUT), shuffle.saturating_add(output))?,
    ];
    let (user, stages) = (format!("user-{}", number % USERS).parse()?, stages.into_iter().flatten().collect());
    Ok(Job { submitted, user, queue: None, size: Resources::new(1024, 1), stages })
}

#[derive(Deserialize)]
struct Pod {
    cpu_milli: u64,
    memory_mib: u64,
    num_gpu: u64,
    qos: String,
    creation_time: Seconds,
    deletion_time: Seconds,
    scheduled_time: Option<Seconds>,
}

/// Its class of service is its user and its queue. A part of a core or a GPU counts as a whole one.
fn pod(it: Pod) -> Result<Job, Invalid> {
    let size = Resources::new(it.memory_mib.max(1), it.cpu_milli.div_ceil(1000)).with(Resources::GPU, it.num_gpu);
    let lasts = it.deletion_time.saturating_sub(it.scheduled_time.unwrap_or(it.creation_time));
    Ok(Job {
        submitted: it.creation_time,
        user: it.qos.parse()?,
        queue: it.qos.parse().ok(),
        size,
        stages: vec![vec![lasts]],
    })
}

/// From a list of nodes like the one that goes with the pods.
pub fn read_nodes(path: &Path) -> Result<Vec<Resources>> {
    #[derive(Deserialize)]
    struct Node {
        cpu_milli: u64,
        memory_mib: u64,
        gpu: u64,
    }
    let size = |it: Node| Resources::new(it.memory_mib, it.cpu_milli / 1000).with(Resources::GPU, it.gpu);
    in_file(path, || Ok(rows(path, false)?.into_iter().map(size).collect()))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Logged {
    user: String,
    queue: Option<String>,
    submit_time: u64,
    map_tasks: Vec<LoggedTask>,
    reduce_tasks: Vec<LoggedTask>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoggedTask {
    start_time: i64,
    finish_time: i64,
}

fn rumen(it: Logged) -> Result<Job, Invalid> {
    let lasts = |task: LoggedTask| task.finish_time.saturating_sub(task.start_time).max(0) as u64 / 1000;
    let stages = [it.map_tasks, it.reduce_tasks].into_iter().filter(|tasks| !tasks.is_empty());
    let (queue, stages) =
        (it.queue.and_then(|it| it.parse().ok()), stages.map(|it| it.into_iter().map(lasts).collect()));
    Ok(Job {
        submitted: it.submit_time / 1000,
        user: it.user.parse()?,
        queue,
        size: Resources::new(1024, 1),
        stages: stages.collect(),
    })
}
