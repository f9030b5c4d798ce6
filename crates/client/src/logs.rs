//! Reads an application's logs from the nodes that hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hawser_api::pb::logs_client::LogsClient;
use hawser_api::{Convert, pb};
use hawser_host::{Host, Task, root_cause};
use hawser_model::{ApplicationId, ApplicationReport, ContainerId, LogSource, NodeName, User};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use crate::launcher::NODE_KEEP_ALIVE;
use crate::{Backoff, Client, Details, Error, Result};

/// How often a follower is told how the application stands.
const REPORT_EVERY: Duration = Duration::from_millis(250);
/// How long a node is tried once there is nothing more to wait for: enough for its agent to restart.
const LAST_TRIES_FOR: Duration = Duration::from_secs(2);
/// How long containers are followed while they stop, after their application has ended.
const LAST_WORDS_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Output {
    Stdout,
    Stderr,
}

#[derive(Clone, Debug)]
pub struct LogQuery {
    pub application: ApplicationId,
    /// Without it: all the tasks, or with `masters` all the masters.
    pub container: Option<ContainerId>,
    pub masters: bool,
    pub outputs: Vec<Output>,
    /// Begin with this many of the last lines of each log.
    pub tail_lines: Option<u64>,
    /// Go on until the application ends, or the one container does.
    pub follow: bool,
}

#[derive(Debug)]
pub enum LogEvent {
    /// The next bytes of one log, which may end in the middle of a line. `last` says that the log is whole.
    Data {
        container: ContainerId,
        output: Output,
        bytes: Vec<u8>,
        last: bool,
    },
    /// The log had grown past the node's `log-size`, and these bytes had gone before they were read.
    Dropped {
        container: ContainerId,
        bytes: u64,
    },
    Report(Box<ApplicationReport>),
    /// What this node holds, or the rest of it, could not be read.
    Unreadable {
        node: NodeName,
        cause: String,
    },
}

/// Each byte comes once, through failovers and restarts of nodes.
pub struct Logs {
    events: mpsc::Receiver<Result<LogEvent>>,
    _reading: Task,
}

impl Logs {
    pub async fn next(&mut self) -> Result<Option<LogEvent>> {
        self.events.recv().await.transpose()
    }
}

type Sink = mpsc::Sender<Result<LogEvent>>;

impl Client {
    /// Only an application's owner and administrators may.
    pub async fn logs(&self, query: LogQuery) -> Result<Logs> {
        let request =
            pb::GetRequest { with_log_sources: true, with_containers: query.container.is_some(), ..Default::default() };
        let details = self.get(query.application, request).await?;
        let (sink, events) = mpsc::channel(16);
        let client = self.with_patience(None);
        let reading = self.connection.host().spawn(async move {
            if let Err(error) = client.read_all(query, details, &sink).await {
                drop(sink.send(Err(error)).await);
            }
        });
        Ok(Logs { events, _reading: reading })
    }

    async fn read_all(&self, query: LogQuery, mut details: Details, sink: &Sink) -> Result<()> {
        let (host, over) = (self.connection.host(), CancellationToken::new());
        let home = details.containers.iter().find(|it| Some(it.id) == query.container).map(|it| it.node.clone());
        let (mut readers, mut nodes, mut tail_lines) = (Vec::new(), BTreeSet::new(), query.tail_lines);
        let (mut ended, user) = (None, details.report.user.clone());
        let stand_ins = std::mem::take(&mut details.log_stand_ins);
        loop {
            let unless = pb::get_request::Unless {
                state: details.report.state.to_wire(),
                log_sources: Some(details.log_sources.len() as u32),
                wait_ms: REPORT_EVERY.as_millis() as u32,
            };
            let ended_for = details.report.state.has_ended().then(|| ended.get_or_insert_with(Instant::now).elapsed());
            let is_last =
                !query.follow || ended_for.is_some_and(|it| details.report.live_containers == 0 || it > LAST_WORDS_FOR);
            if is_last {
                over.cancel();
            }
            drop(sink.send(Ok(LogEvent::Report(Box::new(details.report)))).await);
            for source in details.log_sources {
                if home.as_ref().is_none_or(|home| *home == source.node) && nodes.insert(source.node.clone()) {
                    let query = LogQuery { tail_lines, ..query.clone() };
                    let reader = Reader {
                        host: host.clone(),
                        source,
                        stand_ins: stand_ins.clone(),
                        user: user.clone(),
                        has_collected_more: false,
                        query,
                        over: over.clone(),
                        sink: sink.clone(),
                        read: BTreeMap::new(),
                        failing_since: None,
                    };
                    match is_last && readers.is_empty() {
                        // One node after another, so that each log comes in one piece.
                        true => reader.run().await,
                        false => readers.push(host.spawn(reader.run())),
                    }
                }
            }
            // Whatever a new node has is new, and wanted whole.
            tail_lines = None;
            let request = pb::GetRequest { with_log_sources: true, unless: Some(unless), ..Default::default() };
            details = tokio::select! {
                biased;
                () = over.cancelled() => break,
                details = self.get(query.application, request) => details?,
            };
        }
        futures_util::future::join_all(readers).await;
        Ok(())
    }
}

/// Reads from one node.
struct Reader {
    host: Host,
    source: LogSource,
    /// Nodes that can read what it has collected, if it cannot.
    stand_ins: Vec<LogSource>,
    /// The application's.
    user: User,
    has_collected_more: bool,
    query: LogQuery,
    /// There is no more to wait for: read what is there, and end.
    over: CancellationToken,
    sink: Sink,
    /// How far each log has been read, and whether that was its end.
    read: BTreeMap<(ContainerId, Output), (u64, bool)>,
    failing_since: Option<Instant>,
}

impl Output {
    fn to_wire(self) -> i32 {
        match self {
            Self::Stdout => pb::Output::Stdout.into(),
            Self::Stderr => pb::Output::Stderr.into(),
        }
    }
}

impl Reader {
    async fn run(mut self) {
        // Nothing expires while it is being followed.
        let (source, is_past) = (self.source.clone(), self.over.is_cancelled());
        let cause = match self.read_from_node().await {
            Ok(()) if is_past && self.has_collected_more => match self.read_once(&source, true).await {
                Err(failure) if !matches!(failure.code(), Code::NotFound | Code::OutOfRange) => root_cause(&failure),
                _ => return,
            },
            Ok(()) => return,
            Err(failure) if Error::refusal(&failure).is_some() => root_cause(&failure),
            Err(failure) => match self.read_from_stand_in().await {
                Some(Ok(())) => return,
                Some(Err(further)) => format!("{}; {}", root_cause(&failure), root_cause(&further)),
                None => root_cause(&failure),
            },
        };
        drop(self.sink.send(Ok(LogEvent::Unreadable { node: source.node, cause })).await);
    }

    /// `None` if none can be reached that has a store.
    async fn read_from_stand_in(&mut self) -> Option<std::result::Result<(), Status>> {
        let home = self.source.node.clone();
        for stand_in in std::mem::take(&mut self.stand_ins).iter().filter(|it| it.node != home) {
            match self.read_once(stand_in, true).await {
                Err(failure) if Error::refusal(&failure).is_none() || failure.code() == Code::Unimplemented => {}
                result => return Some(result),
            }
        }
        None
    }

    async fn read_from_node(&mut self) -> std::result::Result<(), Status> {
        let (mut backoff, source) = (Backoff::default(), self.source.clone());
        while let Err(failure) = self.read_once(&source, false).await {
            let failing_for =
                self.over.is_cancelled().then(|| self.failing_since.get_or_insert_with(Instant::now).elapsed());
            if failing_for.is_some_and(|it| it > LAST_TRIES_FOR) || Error::refusal(&failure).is_some() {
                return Err(failure);
            }
            backoff.pause().await;
        }
        Ok(())
    }

    async fn read_once(&mut self, from: &LogSource, from_store: bool) -> std::result::Result<(), Status> {
        let resume = self.read.iter().map(|(&(container, output), &(offset, _))| pb::LogPosition {
            container: container.to_wire(),
            output: output.to_wire(),
            offset,
        });
        let request = pb::ReadRequest {
            ticket: from.ticket.to_vec(),
            container: self.query.container.to_wire(),
            masters: self.query.masters,
            outputs: self.query.outputs.iter().map(|output| output.to_wire()).collect(),
            tail_lines: self.query.tail_lines,
            resume: resume.collect(),
            collected: from_store.then(|| pb::read_request::Collected {
                user: self.user.to_string(),
                node: self.source.address.clone(),
            }),
        };
        let requests = stream::iter([request]).chain(stream::pending().take_until(self.over.clone().cancelled_owned()));
        let mut node = LogsClient::new(self.host.channel(&from.address, NODE_KEEP_ALIVE));
        let mut replies = node.read(requests).await?.into_inner();
        while let Some(reply) = replies.message().await? {
            self.failing_since = None;
            self.has_collected_more |= reply.has_collected_more;
            for pb::read_reply::Piece { at, data, last } in reply.pieces {
                let at = at.unwrap_or_default();
                let output = if at.output() == pb::Output::Stderr { Output::Stderr } else { Output::Stdout };
                let container = ContainerId::from_wire(at.container).map_err(|it| Status::data_loss(it.0))?;
                let before = self.read.insert((container, output), (at.offset + data.len() as u64, last));
                if !before.is_some_and(|(_, was_whole)| was_whole) {
                    let expected = before.map(|(offset, _)| offset).or(self.query.tail_lines.is_none().then_some(0));
                    if let Some(bytes @ 1..) = expected.map(|it| at.offset.saturating_sub(it)) {
                        drop(self.sink.send(Ok(LogEvent::Dropped { container, bytes })).await);
                    }
                    drop(self.sink.send(Ok(LogEvent::Data { container, output, bytes: data, last })).await);
                }
                if last && self.query.container.is_some() {
                    self.over.cancel();
                }
            }
        }
        Ok(())
    }
}
