//! Judges a history from outside, by what clients and containers recorded.

mod applications;
mod containers;
mod services;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Event, Record};

/// The first few say what went wrong. The rest follow from them.
const VIOLATIONS_KEPT: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Verdict {
    /// A count by kind.
    pub faults: BTreeMap<String, u64>,
    pub violations: Vec<String>,
    pub applications: u64,
    pub reads: u64,
    pub grants: u64,
    pub containers_started: u64,
    pub service_changes: u64,
    pub elections: u64,
}

impl Verdict {
    /// `forgets` says that the cluster's own history was small enough to drop finished applications.
    pub(crate) fn of(records: &[Record], forgets: bool) -> Self {
        let mut verdict = Self::default();
        for record in records {
            match &record.event {
                Event::Fault { kind, .. } => *verdict.faults.entry(kind.clone()).or_default() += 1,
                Event::Violation { what } => verdict.violations.push(what.clone()),
                Event::Submitted { .. } => verdict.applications += 1,
                Event::Read { .. } => verdict.reads += 1,
                Event::Granted { .. } => verdict.grants += 1,
                Event::Started { .. } => verdict.containers_started += 1,
                Event::ServiceReady { .. } => verdict.service_changes += 1,
                Event::Leader { .. } => verdict.elections += 1,
                _ => {}
            }
        }
        verdict.violations.extend(applications::check(records, forgets));
        verdict.violations.extend(containers::check(records));
        verdict.violations.extend(services::check(records));
        verdict.violations.truncate(VIOLATIONS_KEPT);
        verdict
    }

    pub fn add(&mut self, other: Self) {
        other.faults.into_iter().for_each(|(kind, count)| *self.faults.entry(kind).or_default() += count);
        self.violations.extend(other.violations);
        self.applications += other.applications;
        self.reads += other.reads;
        self.grants += other.grants;
        self.containers_started += other.containers_started;
        self.service_changes += other.service_changes;
        self.elections += other.elections;
    }
}
