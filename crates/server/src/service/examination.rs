//! Checking a live replica, and comparing it with the others.

use std::time::Duration;

use hawser_api::snapshot;
use hawser_model::Principal;
use hawser_state::command::Examine;
use tokio::time::timeout;

use super::access::admin;
use super::{Result, Service};

/// For this replica to come to the mark.
const PATIENCE: Duration = Duration::from_secs(5);
const VIOLATIONS_SHOWN: usize = 100;

pub struct Examination {
    pub violations: Vec<String>,
    /// Of the state at the mark. `None` if this replica did not get there.
    pub digest: Option<[u8; 32]>,
}

impl Service {
    /// Puts a mark in the log, at which every replica keeps its state for a while.
    pub async fn mark(&self, caller: &Principal) -> Result<u64> {
        let (_, mark) = (admin(caller, "examine the servers")?, self.host.random_u64());
        self.commit(Examine { mark }).await.map(|_| mark)
    }

    /// Any server answers for itself, without a quorum too.
    pub async fn examine(&self, caller: &Principal, mark: Option<u64>) -> Result<Examination> {
        admin(caller, "examine the servers")?;
        let marked = match mark {
            Some(mark) => timeout(PATIENCE, self.machine.take_marked(mark)).await.ok(),
            None => None,
        };
        let machine = self.machine.clone();
        let examine = move || {
            let live = machine.cluster().clone();
            let violations = live.check().iter().take(VIOLATIONS_SHOWN).map(ToString::to_string).collect();
            let digest = marked.map(|facts| {
                let mut hasher = blake3::Hasher::new();
                snapshot::encode(facts).for_each(|(_, chunk)| _ = hasher.update(&chunk));
                hasher.finalize().into()
            });
            Ok(Examination { violations, digest })
        };
        Ok(self.host.blocking(examine).await?)
    }
}
