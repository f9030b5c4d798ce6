//! Messages to instances. Programs run unchanged, so a message goes where they already listen: to one of their ports.

use std::io;
use std::time::Duration;

use hawser_host::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

const REPLY_BYTES: u64 = 1 << 20;

/// Gives what comes back until the instance hangs up or `wait` is over, and 1 MiB at most.
pub async fn send_message(host: &Host, address: &str, message: &[u8], wait: Duration) -> io::Result<Vec<u8>> {
    let deadline = Instant::now() + wait.min(Duration::from_secs(86_400));
    let send = async {
        let mut socket = host.connect(address).await?;
        socket.write_all(message).await.map(|()| socket)
    };
    let (mut socket, mut reply) = (timeout_at(deadline, send).await??.take(REPLY_BYTES), Vec::new());
    match timeout_at(deadline, socket.read_to_end(&mut reply)).await {
        // A program that answers without reading everything resets the connection.
        Ok(Err(error)) if reply.is_empty() => Err(error),
        _ => Ok(reply),
    }
}
