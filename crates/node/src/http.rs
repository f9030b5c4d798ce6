//! Sorts the HTTP on a node's port, which is for the shuffle or for `yarn logs`.

use std::time::Duration;

use hawser_hadoop_wire::{LOG_PAGES, shuffle};
use hawser_host::{Host, Listener, Socket};
use tokio::io::AsyncReadExt;

use crate::logs::Pages;
use crate::shuffle::Shuffle;

const REQUEST_WAIT: Duration = Duration::from_secs(10);

/// Gives back the rest.
pub(crate) fn divert(host: &Host, listener: Box<dyn Listener>, shuffle: Shuffle, pages: Pages) -> Box<dyn Listener> {
    let listener = [*b"HEAD", *b"OPTI"].into_iter().fold(listener, |listener, greeting| {
        let pages = pages.clone();
        host.divert(listener, greeting, move |socket| pages.clone().serve(Vec::new(), socket))
    });
    host.divert(listener, shuffle::GREETING, move |socket| get(socket, shuffle.clone(), pages.clone()))
}

async fn get(mut socket: Box<dyn Socket>, shuffle: Shuffle, pages: Pages) {
    let mut heard = vec![0; shuffle::GREETING.len() + LOG_PAGES.len()];
    match tokio::time::timeout(REQUEST_WAIT, socket.read_exact(&mut heard)).await {
        Ok(Ok(_)) if heard.ends_with(LOG_PAGES.as_bytes()) => pages.serve(heard, socket).await,
        Ok(Ok(_)) => shuffle.serve(heard, socket).await,
        Ok(Err(_)) | Err(_) => {}
    }
}
