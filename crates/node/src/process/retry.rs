//! Whether a command that has failed is run again in its container.

use std::collections::VecDeque;
use std::time::Duration;

use hawser_model::{ExitCode, Retry};
use tokio::time::Instant;

/// As in YARN, so that a command that always fails does not spin.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// Success, and death by SIGKILL or SIGTERM, which somebody meant.
const FINAL: [ExitCode; 3] = [ExitCode::SUCCESS, ExitCode(137), ExitCode(143)];

pub(super) struct Retries {
    rule: Option<Retry>,
    failures: VecDeque<Instant>,
}

impl Retries {
    pub fn new(rule: Option<Retry>) -> Self {
        Self { rule, failures: VecDeque::new() }
    }

    /// How long to wait before the next run, if there is to be one.
    pub fn after(&mut self, code: ExitCode, now: Instant) -> Option<Duration> {
        let rule = self
            .rule
            .as_ref()
            .filter(|it| !FINAL.contains(&code) && (it.codes.is_empty() || it.codes.contains(&code)))?;
        if let Some(limit) = rule.limit {
            self.failures.retain(|&at| rule.window.is_none_or(|window| now - at <= window));
            self.failures.push_back(now);
            if self.failures.len() > limit as usize {
                return None;
            }
        }
        Some(rule.pause.max(LEAST_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_failures_are_retried_and_old_ones_do_not_count() {
        let rule = Retry {
            codes: vec![ExitCode(3), ExitCode(137)],
            limit: Some(1),
            pause: Duration::ZERO,
            window: Some(LEAST_PAUSE * 10),
        };
        let (mut retries, start) = (Retries::new(Some(rule)), Instant::now());
        let runs = [(4, 0), (137, 0), (3, 0), (3, 11), (3, 12)];
        let retried = runs.map(|(code, at)| retries.after(ExitCode(code), start + LEAST_PAUSE * at).is_some());
        assert_eq!(retried, [false, false, true, true, false]);
    }
}
