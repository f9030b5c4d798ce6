//! Reads collected logs back for a client, whichever node collected them.

use std::io;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use hawser_api::{Convert, pb};
use hawser_model::User;
use tonic::Status;

use super::file_name;
use super::reader::{Request, lines_back};
use super::store::{Collection, LogStore, Stretch, gather};

/// Well within what a client takes in one message.
const PIECE_BYTES: usize = 512 << 10;
const TAIL_BLOCK_BYTES: u64 = 256 << 10;

fn unreadable(error: io::Error) -> Status {
    Status::data_loss(format!("cannot read the store of logs: {error}"))
}

/// The caller names the user. That only says where to look, and what is read is of the ticket's application alone.
pub(super) fn recall(
    store: Arc<LogStore>,
    user: User,
    node: String,
    request: Request,
) -> BoxStream<'static, Result<pb::ReadReply, Status>> {
    Box::pin(async_stream::try_stream! {
        let collection = store.collection(&user, request.application, &node).await.map_err(unreadable)?;
        let collection = collection.ok_or_else(|| Status::not_found("the store has no logs from it"))?;
        for ((container, name), stretches) in collection.logs.iter().filter(|((id, _), _)| request.selects(*id)) {
            let Some(&output) = request.outputs.iter().find(|&&it| file_name(it) == name) else { continue };
            let reply = |offset, data: &[u8], last| {
                let at = Some(pb::LogPosition { container: container.to_wire(), output: output.into(), offset });
                let pieces = vec![pb::read_reply::Piece { at, data: data.into(), last }];
                pb::ReadReply { pieces, ..Default::default() }
            };
            let mut offset = match (request.resume.get(&(*container, output)), request.tail_lines) {
                (Some(&offset), _) => offset,
                (None, Some(lines)) => start_of_last_lines(&collection, stretches, lines).await.map_err(unreadable)?,
                (None, None) => 0,
            };
            for stretch in stretches {
                offset = offset.max(stretch.in_log.start);
                if offset < stretch.in_log.end {
                    for await bytes in collection.read(stretch, offset..stretch.in_log.end).await.map_err(unreadable)? {
                        for data in bytes.map_err(unreadable)?.chunks(PIECE_BYTES) {
                            yield reply(offset, data, false);
                            offset += data.len() as u64;
                        }
                    }
                }
            }
            yield reply(offset, &[], true);
        }
        if !collection.is_whole {
            Err(Status::out_of_range("the store has only what it had collected by then"))?;
        }
    })
}

async fn start_of_last_lines(collection: &Collection, stretches: &[Stretch], mut lines: u64) -> io::Result<u64> {
    let length = stretches.iter().map(|it| it.in_log.end).max().unwrap_or(0);
    if lines == 0 {
        return Ok(length);
    }
    for stretch in stretches.iter().rev() {
        // A newline at the very end closes the last line, and begins none.
        let mut end = stretch.in_log.end.min(length.saturating_sub(1));
        while end > stretch.in_log.start {
            let start = end.saturating_sub(TAIL_BLOCK_BYTES).max(stretch.in_log.start);
            if let Some(at) = lines_back(&gather(collection.read(stretch, start..end).await?).await?, &mut lines) {
                return Ok(start + at);
            }
            end = start;
        }
    }
    Ok(0)
}
