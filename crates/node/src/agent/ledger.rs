//! What the agent must not forget: who it is, whom it obeys, and which tokens it has used.
//!
//! A token outlives its container, so its serial is recorded before the container is started or cancelled. The record
//! is dropped once the leader's floor has passed it, as every token below the floor is refused. No clock is involved.

use std::collections::BTreeMap;
use std::io;

use hawser_api::Convert;
use hawser_api::stored::JournalEntry;
use hawser_api::stored::journal_entry::{Standing, Used};
use hawser_api::token::NodeKey;
use hawser_model::{ContainerId, GrantSerial, Incarnation};

use crate::Journal;

const FORMAT: u32 = 1;
/// The journal is written anew once it has this many records that are of no more use.
const SPENT_RECORDS: usize = 1024;

pub(super) struct Ledger {
    journal: Box<dyn Journal>,
    standing: Standing,
    used: BTreeMap<GrantSerial, ContainerId>,
    unsaved: JournalEntry,
    must_replace: bool,
    records_in_journal: usize,
}

impl Ledger {
    /// `new_store` is the id for a folder that has none yet.
    pub async fn open(journal: Box<dyn Journal>, new_store: u64) -> io::Result<Self> {
        let mut standing = Standing { format: FORMAT, store: new_store, ..Standing::default() };
        let mut used = BTreeMap::new();
        for entry in journal.read().await? {
            standing = entry.standing.unwrap_or(standing);
            if standing.format != FORMAT {
                let message =
                    format!("the node's data has format {}, and this version reads format {FORMAT}", standing.format);
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
            for Used { serial, id } in entry.used {
                used.insert(GrantSerial(serial), Convert::from_wire(id).map_err(io::Error::other)?);
            }
        }
        let mut ledger = Self {
            journal,
            standing,
            used,
            unsaved: JournalEntry::default(),
            must_replace: true,
            records_in_journal: 0,
        };
        ledger.save().await?;
        Ok(ledger)
    }

    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    pub fn incarnation(&self) -> Incarnation {
        Incarnation(self.standing.incarnation)
    }

    pub fn key(&self) -> Option<NodeKey> {
        self.standing.key[..].try_into().ok().map(NodeKey)
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Standing)) {
        let before = self.standing.clone();
        edit(&mut self.standing);
        if self.standing != before {
            self.unsaved.standing = Some(self.standing.clone());
        }
    }

    /// Whether a leader with this epoch and term may give orders. If so, no earlier one may again.
    pub fn obeys(&mut self, epoch: u32, term: u64) -> bool {
        let order = (epoch, term).cmp(&(self.standing.epoch, self.standing.term));
        if order.is_gt() {
            self.edit(|standing| (standing.epoch, standing.term) = (epoch, term));
        }
        order.is_ge()
    }

    /// Ends the incarnation, whose tokens then start nothing.
    pub fn leave(&mut self, new_store: u64) {
        (self.standing.store, self.standing.incarnation, self.standing.token_floor) = (new_store, 0, 0);
        self.used.clear();
        self.must_replace = true;
    }

    pub fn used(&self) -> impl Iterator<Item = ContainerId> {
        self.used.values().copied()
    }

    pub fn has_used(&self, serial: GrantSerial) -> bool {
        self.used.contains_key(&serial)
    }

    pub fn has_expired(&self, serial: GrantSerial) -> bool {
        serial.0 < self.standing.token_floor
    }

    pub fn mark_used(&mut self, serial: GrantSerial, id: ContainerId) {
        if self.used.insert(serial, id).is_none() {
            self.unsaved.used.push(Used { serial: serial.0, id: id.to_wire() });
        }
    }

    /// It needs no write: the journal keeps the records below the floor until it is replaced, floor and all.
    pub fn raise_floor(&mut self, floor: GrantSerial) {
        self.standing.token_floor = self.standing.token_floor.max(floor.0);
        while let Some(oldest) = self.used.first_entry().filter(|oldest| *oldest.key() < floor) {
            oldest.remove();
        }
    }

    pub async fn save(&mut self) -> io::Result<()> {
        let entry = std::mem::take(&mut self.unsaved);
        let records = entry.used.len() + usize::from(entry.standing.is_some());
        if std::mem::take(&mut self.must_replace) || self.records_in_journal > self.used.len() * 2 + SPENT_RECORDS {
            let used = self.used.iter().map(|(serial, id)| Used { serial: serial.0, id: id.to_wire() }).collect();
            self.records_in_journal = self.used.len();
            self.journal.replace(JournalEntry { standing: Some(self.standing.clone()), used }).await
        } else if records > 0 {
            self.records_in_journal += records;
            self.journal.append(entry).await
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryJournal;

    #[tokio::test]
    async fn a_former_leader_is_not_obeyed_even_after_a_restart() {
        let journal = MemoryJournal::default();
        let mut ledger = Ledger::open(Box::new(journal.clone()), 1).await.unwrap();
        assert!(ledger.obeys(1, 5) && ledger.obeys(1, 5));
        ledger.save().await.unwrap();
        let mut ledger = Ledger::open(Box::new(journal), 2).await.unwrap();
        assert_eq!(
            [(1, 4), (0, 9), (1, 5), (2, 0)].map(|(epoch, term)| ledger.obeys(epoch, term)),
            [false, false, true, true]
        );
    }
}
