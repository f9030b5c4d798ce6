//! A master whose gangs each need over half of the cluster. Two of these run at once.

use std::collections::BTreeSet;
use std::time::Duration;

use hawser_client::{Master, Result};
use hawser_model::{AskKey, Event, FinalStatus, Gang, MasterEndpoint, Submission, Terms};

use super::{Actor, task_size};

impl Actor {
    pub async fn run_gangs(self) -> Result<()> {
        let queue = self.queue("default").await?;
        let submitted = self.submit("gangs", Submission { queue, ..Default::default() }).await?;
        let connection = self.client.connection.with_token(&submitted.master_token.unwrap_or_default());
        let mut master = Master::register(&connection, MasterEndpoint::default()).await?.0;
        for id in 0.. {
            for _ in 0..self.number(1..=4) {
                self.rest().await;
            }
            if self.shared.winding_down.is_cancelled() {
                break;
            }
            let vcores: u64 = self.client.nodes().await?.iter().map(|node| node.spec.capacity.vcores).sum();
            if vcores > 0 {
                self.run_gang(&mut master, id, (vcores * 6).div_ceil(10) as usize).await?;
            }
        }
        master.finish(FinalStatus::Succeeded, "").await
    }

    async fn run_gang(&self, master: &mut Master, id: u64, size: usize) -> Result<()> {
        let timeout = self.chance(30).then(|| Duration::from_millis(self.number(0..=1000)));
        let time_limit = self.chance(30).then_some(Duration::from_secs(1));
        let terms = Terms { gang: Some(Gang { id, minimum: None, timeout }), time_limit, ..Terms::default() };
        // Two groups, which must come together.
        for (group, count) in [(0, size / 2), (1, size - size / 2)] {
            master.ask(AskKey::new(group, task_size()).on(terms.clone()), count as u32);
        }
        let (mut granted, mut live, mut is_settled) = (0, BTreeSet::new(), false);
        while !(is_settled && live.is_empty()) {
            let delivery = master.exchange(Duration::from_secs(1)).await?;
            for event in delivery.events {
                match event {
                    Event::Granted(container) => granted += usize::from(live.insert(container.id)),
                    Event::Completed(ended) => drop(live.remove(&ended.id)),
                    Event::Warned(_) | Event::NodeChanged(_) => {}
                }
            }
            let Some(waiting) = delivery.waiting_gangs else { continue };
            is_settled = waiting.is_empty();
            if granted != if is_settled { size } else { 0 } && !(granted == 0 && timeout.is_some()) {
                self.history()
                    .violation(format_args!("a gang of {size} has {granted} containers; waiting: {waiting:?}"));
            }
            // Otherwise the cluster must end them.
            if time_limit.is_none() && !live.is_empty() {
                self.rest().await;
                live.iter().for_each(|&container| master.release(container));
            }
        }
        Ok(())
    }
}
