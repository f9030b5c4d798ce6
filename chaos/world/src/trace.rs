//! Gathers what the processes of a world log, with the simulated time and the name of each.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Default)]
struct Trace {
    text: Vec<u8>,
    process: Arc<str>,
    now: Duration,
}

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

/// Takes one whole line at each write.
struct Line;

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        TRACE.with_borrow_mut(|Trace { text, process, now }| {
            write!(text, "{:8.3} {process:<10} ", now.as_secs_f64()).and_then(|()| text.write(line))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn enter(process: &Arc<str>, now: Duration) {
    TRACE.with_borrow_mut(|trace| (trace.process, trace.now) = (process.clone(), now));
}

pub(crate) fn record<T>(run: impl FnOnce() -> T) -> (T, String) {
    TRACE.take();
    let lines = tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer(|| Line);
    let subscriber = tracing_subscriber::registry().with(lines).with(Targets::new().with_target("hawser", Level::INFO));
    (tracing::subscriber::with_default(subscriber, run), trace_of_this_thread())
}

/// What the world on this thread has logged so far, for a panic hook.
pub fn trace_of_this_thread() -> String {
    TRACE.with_borrow(|trace| String::from_utf8_lossy(&trace.text).into_owned())
}
