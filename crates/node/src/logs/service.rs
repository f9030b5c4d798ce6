//! Serves logs to the holders of tickets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hawser_api::pb::logs_server::{Logs, LogsServer};
use hawser_api::{Convert, pb};
use hawser_host::Host;
use hawser_model::Invalid;
use tokio::sync::broadcast::error::TryRecvError;
use tonic::{Request, Response, Status, Streaming};

use super::reader::{self, Reader};
use super::recall::recall;
use super::{LogFolder, LogStore};
use crate::agent::Window;

/// How often running containers' logs are looked at. A start or an end is acted on at once.
const POLL_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct LogService {
    host: Host,
    folder: LogFolder,
    store: Option<Arc<LogStore>>,
    window: Arc<Window>,
}

pub(crate) fn service(
    host: Host,
    folder: LogFolder,
    store: Option<Arc<LogStore>>,
    window: Arc<Window>,
) -> LogsServer<LogService> {
    LogsServer::new(LogService { host, folder, store, window })
}

fn unreadable(error: std::io::Error) -> Status {
    Status::data_loss(format!("cannot read {error}"))
}

#[tonic::async_trait]
impl Logs for LogService {
    type ReadStream = BoxStream<'static, Result<pb::ReadReply, Status>>;

    async fn read(&self, request: Request<Streaming<pb::ReadRequest>>) -> Result<Response<Self::ReadStream>, Status> {
        let mut requests = request.into_inner();
        let request = requests.message().await?.unwrap_or_default();
        let application = self.window.key.lock().as_ref().and_then(|key| key.open_ticket(&request.ticket));
        let application = application.ok_or_else(|| Status::unauthenticated("this is not a ticket for this node"))?;
        let invalid = |invalid: Invalid| Status::invalid_argument(invalid.0);
        let resume = request.resume.iter().map(|at| Ok(((Convert::from_wire(at.container)?, at.output()), at.offset)));
        let outputs = [pb::Output::Stdout, pb::Output::Stderr].into_iter();
        let mut wanted = reader::Request {
            application,
            container: Convert::from_wire(request.container).map_err(invalid)?,
            masters: request.masters,
            outputs: outputs.filter(|it| request.outputs().any(|asked| asked == *it)).collect(),
            tail_lines: request.tail_lines,
            resume: resume.collect::<Result<BTreeMap<_, _>, _>>().map_err(invalid)?,
        };
        if let Some(pb::read_request::Collected { user, node }) = request.collected {
            let store = self.store.clone().ok_or_else(|| Status::unimplemented("this node has no `log-store`"))?;
            return Ok(Response::new(recall(store, user.parse().map_err(invalid)?, node, wanted)));
        }
        let mut reader = Reader::new(self.folder.clone(), wanted.outputs.clone(), std::mem::take(&mut wanted.resume));

        let Self { host, folder, window, .. } = self.clone();
        Ok(Response::new(Box::pin(async_stream::try_stream! {
            let mut changes = window.changes.subscribe();
            let (mut must_list, mut is_last_pass, mut tail_lines) = (true, false, wanted.tail_lines);
            loop {
                if std::mem::take(&mut must_list) {
                    let folder = folder.clone();
                    let found = host.blocking(move || folder.containers(application)).await.map_err(unreadable)?;
                    found.into_iter().filter(|&id| wanted.selects(id)).for_each(|id| reader.add(id, tail_lines));
                    tail_lines = None;
                }
                let mut is_over = false;
                while !is_over {
                    let window = window.clone();
                    let read = move || Ok((reader.next_batch(|id| window.live.lock().contains(&id))?, reader));
                    let pieces;
                    ((pieces, is_over), reader) = host.blocking(read).await.map_err(unreadable)?;
                    if !pieces.is_empty() {
                        yield pb::ReadReply { pieces, ..Default::default() };
                    }
                }
                if is_last_pass {
                    let folder = folder.clone();
                    if host.blocking(move || folder.has_collected_more(application)).await.map_err(unreadable)? {
                        yield pb::ReadReply { pieces: Vec::new(), has_collected_more: true };
                    }
                    break;
                }
                let mut change = tokio::select! {
                    biased;
                    _ = requests.next() => Err(TryRecvError::Closed),
                    change = changes.recv() => change.map_err(|_| TryRecvError::Lagged(0)),
                    () = tokio::time::sleep(POLL_EVERY) => Err(TryRecvError::Empty),
                };
                while let Ok(id) = change {
                    wanted.selects(id).then(|| reader.add(id, None));
                    change = changes.try_recv();
                }
                is_last_pass = change == Err(TryRecvError::Closed);
                must_list = change != Err(TryRecvError::Empty);
            }
        })))
    }
}
