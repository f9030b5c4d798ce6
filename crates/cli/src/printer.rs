//! Prints containers' output, keeping each line whole when several write at once.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hawser_client::Output;
use hawser_model::{ApplicationReport, ContainerId};
use indicatif::ProgressBar;
use tokio::sync::{mpsc, oneshot};

/// A longer line is printed in parts, so that memory stays bounded.
const LONGEST_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Byte for byte, as it comes. For one container.
    Raw,
    Lines,
    /// Each line after its container's name, or its id if it has none.
    Prefixed,
    /// One JSON object for each line.
    Json,
}

/// Writes on a thread of its own: a reader that is slow, as a pager is, must not keep signals and pings waiting.
pub struct Printer {
    pieces: mpsc::Sender<Piece>,
    outcome: oneshot::Receiver<io::Result<()>>,
}

enum Piece {
    Data(ContainerId, Output, Vec<u8>, bool),
    Name((ContainerId, Output), String),
    Progress { permille: u32, message: String },
}

impl Printer {
    /// `route` says which of our own outputs each of the containers' goes to. `bar` makes way for what is printed.
    pub fn new(style: Style, route: fn(Output) -> Output, bar: ProgressBar) -> Self {
        let ((pieces, mut queue), (done, outcome)) = (mpsc::channel::<Piece>(4), oneshot::channel());
        std::thread::spawn(move || {
            let mut lines =
                Lines { style, unfinished: BTreeMap::new(), names: BTreeMap::new(), open_line: [None; 2], route };
            let printed = std::iter::from_fn(|| queue.blocking_recv()).try_for_each(|piece| match piece {
                Piece::Data(container, output, bytes, last) => {
                    // Raw output comes in any pieces, which a bar would write over.
                    if style == Style::Raw && !bytes.is_empty() {
                        bar.finish_and_clear();
                    }
                    bar.suspend(|| lines.print(container, output, &bytes, last))
                }
                Piece::Name(log, name) => {
                    lines.names.insert(log, name);
                    Ok(())
                }
                Piece::Progress { permille, message } => {
                    bar.set_position((u64::from(permille) * bar.length().unwrap_or(0)).div_ceil(1000));
                    bar.set_message(message);
                    Ok(())
                }
            });
            bar.finish_and_clear();
            done.send(printed.and_then(|()| lines.finish()))
        });
        Self { pieces, outcome }
    }

    /// After an error, use the printer no more.
    pub async fn print(
        &mut self,
        container: ContainerId,
        output: Output,
        bytes: Vec<u8>,
        last: bool,
    ) -> io::Result<()> {
        match self.pieces.send(Piece::Data(container, output, bytes, last)).await {
            Ok(()) => Ok(()),
            Err(_) => (&mut self.outcome).await.map_err(io::Error::other)?,
        }
    }

    /// Names the instance of a service whose log this is, until the log's end.
    pub async fn name(&self, container: ContainerId, output: Output, name: Option<String>) {
        if let Some(name) = name {
            drop(self.pieces.send(Piece::Name((container, output), name)).await);
        }
    }

    pub fn show_progress(&self, report: &ApplicationReport) {
        let message = match report.live_containers {
            0 if !report.waiting_on.is_empty() => format!("waiting: {}", report.waiting_on),
            live => format!("{live} running"),
        };
        drop(self.pieces.try_send(Piece::Progress { permille: report.progress_permille, message }));
    }

    /// Waits until everything is written.
    pub async fn finish(self) -> io::Result<()> {
        drop(self.pieces);
        self.outcome.await.map_err(io::Error::other)?
    }
}

struct Lines {
    style: Style,
    unfinished: BTreeMap<(ContainerId, Output), Vec<u8>>,
    names: BTreeMap<(ContainerId, Output), String>,
    /// The log whose last line was printed without a newline, on stdout and on stderr.
    open_line: [Option<(ContainerId, Output)>; 2],
    route: fn(Output) -> Output,
}

impl Lines {
    fn print(&mut self, container: ContainerId, output: Output, bytes: &[u8], last: bool) -> io::Result<()> {
        let log = (container, output);
        let mut ready = self.unfinished.remove(&log).unwrap_or_default();
        ready.extend(bytes);
        if !last && self.style != Style::Raw {
            let whole = ready.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
            if (1..LONGEST_LINE_BYTES).contains(&(ready.len() - whole)) {
                self.unfinished.insert(log, ready.split_off(whole));
            }
        }
        self.write(log, ready)?;
        if last {
            self.names.remove(&log);
        }
        Ok(())
    }

    /// Prints the ends of logs that stopped in the middle of a line.
    fn finish(&mut self) -> io::Result<()> {
        std::mem::take(&mut self.unfinished).into_iter().try_for_each(|(log, rest)| self.write(log, rest))
    }

    fn write(&mut self, log: (ContainerId, Output), bytes: Vec<u8>) -> io::Result<()> {
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line));
        let bytes = match self.style {
            _ if bytes.is_empty() => return Ok(()),
            Style::Raw | Style::Lines => bytes,
            Style::Prefixed => {
                let prefix = self.names.get(&log).map_or_else(|| format!("{} ", log.0), |name| format!("{name} "));
                Vec::from_iter(lines.flat_map(|line| [prefix.as_bytes(), line, b"\n"])).concat()
            }
            Style::Json => {
                let stream = format!("{:?}", log.1).to_lowercase();
                let name = self.names.get(&log).map(|name| format!(r#""instance":"{name}","#)).unwrap_or_default();
                let (opening, mut objects) =
                    (format!(r#"{{{name}"container":"{}","stream":"{stream}","text":"#, log.0), Vec::new());
                for line in lines {
                    objects.extend(opening.as_bytes());
                    serde_json::to_writer(&mut objects, &String::from_utf8_lossy(line))?;
                    objects.extend(b"}\n");
                }
                objects
            }
        };
        let target = (self.route)(log.1);
        let mut file: Box<dyn Write> =
            if target == Output::Stdout { Box::new(io::stdout().lock()) } else { Box::new(io::stderr().lock()) };
        let before = std::mem::replace(&mut self.open_line[target as usize], (!bytes.ends_with(b"\n")).then_some(log));
        if before.is_some_and(|other| other != log) {
            file.write_all(b"\n")?;
        }
        file.write_all(&bytes)?;
        file.flush()
    }
}
