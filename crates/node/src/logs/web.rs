//! What `yarn logs` asks a node about a running container. A ticket in the path is the credential.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::{StreamExt, stream};
use hawser_hadoop_wire::LOG_PAGES;
use hawser_host::{Host, Socket};
use hawser_model::ContainerId;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::{LogFolder, OpenLog};
use crate::agent::Window;

const REQUEST_WAIT: Duration = Duration::from_secs(10);

type Refused = (StatusCode, String);

#[derive(Clone)]
struct Site {
    host: Host,
    folder: LogFolder,
    window: Arc<Window>,
}

#[derive(Clone)]
pub(crate) struct Pages(Router);

impl Pages {
    pub fn new(host: Host, folder: LogFolder, window: Arc<Window>) -> Self {
        let logs = format!("{LOG_PAGES}/{{ticket}}/ws/v1/node/containers/{{container}}/logs");
        // Hadoop's client asks OPTIONS first, to learn whether it must authenticate.
        let router = Router::new()
            .route(&logs, get(list).options(|| async {}))
            .route(&format!("{logs}/{{name}}"), get(read).options(|| async {}));
        Self(router.with_state(Site { host, folder, window }))
    }

    /// `heard` is what has been read of the request already.
    pub async fn serve(self, heard: Vec<u8>, socket: Box<dyn Socket>) {
        let (from, to) = tokio::io::split(socket);
        let socket = TokioIo::new(tokio::io::join(io::Cursor::new(heard).chain(from), to));
        let mut http = hyper::server::conn::http1::Builder::new();
        // A client would send its next request on this connection, even one for the shuffle.
        http.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(REQUEST_WAIT);
        drop(http.serve_connection(socket, TowerToHyperService::new(self.0)).await);
    }
}

impl Site {
    fn admit(&self, ticket: &str, container: &str) -> Result<ContainerId, Refused> {
        let application = hex::decode(ticket).ok().and_then(|it| self.window.key.lock().as_ref()?.open_ticket(&it));
        let container = container.parse().ok().filter(|it: &ContainerId| Some(it.application()) == application);
        container.ok_or((StatusCode::FORBIDDEN, "this is not a ticket for that container".into()))
    }
}

fn unreadable(error: io::Error) -> Refused {
    let is_absent = error.kind() == io::ErrorKind::NotFound;
    (if is_absent { StatusCode::NOT_FOUND } else { StatusCode::FORBIDDEN }, error.to_string())
}

async fn list(State(site): State<Site>, Path((ticket, id)): Path<(String, String)>) -> Result<Response, Refused> {
    let id = site.admit(&ticket, &id)?;
    let describe = |(name, log): (String, OpenLog)| {
        let modified = humantime::format_rfc3339_seconds(log.modified).to_string();
        json!({"fileName": name, "fileSize": (log.kept.end - log.kept.start).to_string(), "lastModifiedTime": modified})
    };
    let logs = site.host.blocking(move || Ok(Vec::from_iter(site.folder.open_all(id)?.map(describe)))).await;
    let info = json!({"containerId": id.to_string(), "logAggregationType": "LOCAL", "containerLogInfo": logs.map_err(unreadable)?});
    Ok(([(header::CONTENT_TYPE, "application/json")], json!({"containerLogsInfo": [info]}).to_string()).into_response())
}

async fn read(
    State(site): State<Site>,
    Path((ticket, id, name)): Path<(String, String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Response, Refused> {
    let (id, query) = (site.admit(&ticket, &id)?, query.unwrap_or_default());
    let size = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "size");
    let size = size.map_or(Ok(i64::MAX), |(_, size)| size.parse::<i64>());
    let size = size.map_err(|_| (StatusCode::BAD_REQUEST, "`size` must be a number".into()))?;
    let its_name = name.clone();
    let mut log = site.host.blocking(move || site.folder.open(id, &its_name)).await.map_err(unreadable)?;
    let length = size.unsigned_abs().min(log.kept.end - log.kept.start);
    // A negative size asks for the end.
    log.kept = if size < 0 { log.kept.end - length..log.kept.end } else { log.kept.start..log.kept.start + length };
    let heading =
        format!("Container: {id}\nLogAggregationType: LOCAL\nLogType:{name}\nLogLength:{length}\nLogContents:\n");
    let [heading, ending] = [heading, format!("\nEnd of LogType:{name}\n")].map(|it| stream::iter([Ok(it.into())]));
    let headers = [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, Body::from_stream(heading.chain(log.content(site.host)).chain(ending))).into_response())
}
