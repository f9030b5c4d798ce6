//! A web server that knows nothing of Hawser, and takes a while to warm up. Usage: `server HOST:PORT`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

const WARM_UP: Duration = Duration::from_millis(500);

fn serve(mut socket: &TcpStream, is_warm: bool) -> io::Result<()> {
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    let mut head = BufReader::new(socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request = head.next().unwrap_or_default();
    let (status, body) = match request.split(' ').nth(1) {
        _ if !is_warm => ("503 Service Unavailable", "warming up\n".into()),
        Some("/") => ("200 OK", std::fs::read_to_string("index.html")?),
        Some("/ready") => ("200 OK", "ready\n".into()),
        _ => ("404 Not Found", "not found\n".into()),
    };
    // Closing with headers unread would reset the connection.
    head.for_each(drop);
    write!(socket, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).ok_or_else(|| io::Error::other("usage: server HOST:PORT"))?;
    let (listener, started) = (TcpListener::bind(&address)?, Instant::now());
    println!("listening on {address}");
    for socket in listener.incoming().flatten() {
        std::thread::spawn(move || serve(&socket, started.elapsed() >= WARM_UP));
    }
    Ok(())
}
