//! Adds up what an application holds, over time.

use hawser_model::{Resources, UnixMs, Usage};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meter {
    /// Up to `since`.
    pub total: Usage,
    pub rate: Resources,
    pub since: UnixMs,
}

impl Meter {
    pub fn read(&self, now: UnixMs) -> Usage {
        let add = |total: u64, rate: u64| total.saturating_add(rate.saturating_mul(now.0.saturating_sub(self.since.0)));
        Usage {
            memory_mb_ms: add(self.total.memory_mb_ms, self.rate.memory_mb),
            vcore_ms: add(self.total.vcore_ms, self.rate.vcores),
        }
    }

    pub(crate) fn set_rate(&mut self, rate: &Resources, now: UnixMs) {
        *self = Self { total: self.read(now), rate: rate.clone(), since: now };
    }
}
