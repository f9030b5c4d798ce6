//! Notices that the wall clock has jumped, by holding it against the monotonic one.

use std::time::Duration;

use hawser_model::UnixMs;
use hawser_state::command::MoveClock;
use tokio::time::Instant;

/// Servers' clocks may differ by less, and every change of leader would then count.
const LEAST_JUMP: Duration = Duration::from_secs(2);

pub(super) struct Clock {
    wall: UnixMs,
    read_at: Instant,
}

impl Clock {
    /// `logged` is the time of the last entry. A clock that is later than that may have jumped too, but nothing tells
    /// this from a cluster that was idle or down.
    pub fn new(logged: Option<UnixMs>, wall: UnixMs, read_at: Instant) -> Self {
        Self { wall: wall.max(logged.unwrap_or(wall)), read_at }
    }

    /// What it gives must be logged with the time `wall`, before anything is decided by that time.
    pub fn jump(&mut self, wall: UnixMs, read_at: Instant) -> Option<MoveClock> {
        let from = self.wall.after(read_at - self.read_at);
        *self = Self { wall, read_at };
        (Duration::from_millis(wall.0.abs_diff(from.0)) >= LEAST_JUMP).then_some(MoveClock { from })
    }
}
