//! Keeps one stream open to whichever server leads, and carries its orders to the keeper.

use futures_util::stream;
use hawser_api::pb::nodes_client::NodesClient;
use hawser_client::{Backoff, Connection, Error, Leader};
use hawser_host::root_cause;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

use super::Input;

/// Returns only when the cluster refuses this node.
pub(super) async fn stay_attached(connection: Connection, keeper: mpsc::UnboundedSender<Input>) -> Error {
    let mut backoff = Backoff::default();
    loop {
        let leader = match connection.leader().await {
            Ok(leader) => leader,
            Err(refusal) => return refusal,
        };
        let mut was_heard = false;
        let (wanted, unwanted) = oneshot::channel();
        let failure = tokio::select! {
            biased;
            failure = listen(&connection, &leader, &keeper, wanted, &mut was_heard) => Some(failure),
            () = connection.replaced(&leader) => None,
            _ = unwanted => Some(Status::unavailable("the node has left the stream")),
        };
        drop(keeper.send(Input::Detach));
        if was_heard {
            backoff = Backoff::default();
            tracing::info!(
                cause = failure.as_ref().map_or("there is a new one".into(), |it| root_cause(it)),
                "left the leader"
            );
        }
        if let Some(failure) = failure
            && let Err(refusal) = connection.recover(&leader, &failure, &mut backoff).await
        {
            return refusal;
        }
    }
}

async fn listen(
    connection: &Connection,
    leader: &Leader,
    keeper: &mpsc::UnboundedSender<Input>,
    wanted: oneshot::Sender<()>,
    was_heard: &mut bool,
) -> Status {
    let (reports, mut outgoing) = mpsc::unbounded_channel();
    drop(keeper.send(Input::Attach(reports, wanted)));
    let mut nodes = NodesClient::new(connection.channel(&leader.address)).max_decoding_message_size(usize::MAX);
    let mut orders = match nodes.attach(stream::poll_fn(move |context| outgoing.poll_recv(context))).await {
        Ok(orders) => orders.into_inner(),
        Err(failure) => return failure,
    };
    loop {
        match orders.message().await {
            Ok(Some(orders)) => drop(keeper.send(Input::Orders(orders))),
            Ok(None) => return Status::unavailable("the leader has closed the stream"),
            Err(failure) => return failure,
        }
        *was_heard = true;
    }
}
