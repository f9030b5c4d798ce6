//! What the agent tells a supervisor, through the container's control pipe.

use std::io;
use std::os::fd::OwnedFd;

use hawser_model::{Exit, ExitCode};
use rustix::process::Signal;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

/// Three numbers. A pipe never splits a write that is this small.
type Frame = [[u8; 8]; 3];

pub(super) enum Order {
    Stop,
    /// For the command's process group.
    Signal(Signal),
    Resize {
        memory_mb: u64,
        vcores: u64,
    },
    MeasureScratch,
}

impl Order {
    pub fn encode(&self) -> Vec<u8> {
        let numbers = match *self {
            Self::Stop => [0, 0, 0],
            Self::Signal(signal) => [1, signal.as_raw() as u64, 0],
            Self::Resize { memory_mb, vcores } => [2, memory_mb, vcores],
            Self::MeasureScratch => [3, 0, 0],
        };
        numbers.map(u64::to_le_bytes).concat()
    }

    /// A later agent may know orders that this supervisor does not.
    fn decode(frame: Frame) -> Option<Self> {
        match frame.map(u64::from_le_bytes) {
            [0, ..] => Some(Self::Stop),
            [1, signal, _] => Signal::from_named_raw(signal as i32).map(Self::Signal),
            [2, memory_mb, vcores] => Some(Self::Resize { memory_mb, vcores }),
            [3, ..] => Some(Self::MeasureScratch),
            _ => None,
        }
    }
}

/// The supervisor's end. It also hears whoever manages this machine's services.
pub(super) struct Orders {
    control: pipe::Receiver,
    terminate: tokio::signal::unix::Signal,
}

impl Orders {
    pub fn new(control: OwnedFd) -> io::Result<Self> {
        Ok(Self { control: pipe::Receiver::from_owned_fd(control)?, terminate: signal(SignalKind::terminate())? })
    }

    /// An order to stop comes as the exit that is to be reported.
    pub async fn next(&mut self) -> Result<Order, Exit> {
        loop {
            // If the read fails it is still zeroes, which say stop.
            let mut frame = Frame::default();
            tokio::select! {
                biased;
                _ = self.control.read(frame.as_flattened_mut()) => {}
                _ = self.terminate.recv() => return Err(Exit::new(ExitCode::ABORTED, "its supervisor was told to terminate")),
            }
            match Order::decode(frame) {
                Some(Order::Stop) => return Err(Exit::new(ExitCode::KILLED_BY_SERVER, "")),
                Some(order) => return Ok(order),
                None => {}
            }
        }
    }
}
