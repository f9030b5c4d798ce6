//! Ids and counters. Those of applications, attempts and containers print as YARN's do.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::Invalid;

macro_rules! number {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);
    )+};
}

number! {
    /// Random, and chosen when the cluster is made.
    ClusterId(u128);
    /// A node's place in the cluster's list. It lasts as long as the node's name.
    NodeId(u32);
    /// Counts the times that a node has joined afresh. 0 stands for a node that has not.
    Incarnation(u64);
    /// Counts all the grants of a cluster.
    GrantSerial(u64);
    /// How many events of an attempt's outbox its master has read.
    Cursor(u64);
    /// Wall-clock time, as the leader stamped it in the log.
    UnixMs(u64);
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl UnixMs {
    #[must_use]
    pub fn after(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    /// After the clock has been set back the time is unknown, and is taken to be longer than any wait.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.checked_sub(earlier.0).map_or(Duration::MAX, Duration::from_millis)
    }
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApplicationId {
    pub cluster_timestamp: u64,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub application: ApplicationId,
    /// From 1.
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId {
    pub attempt: AttemptId,
    /// The cluster's epoch from bit 40 up, and below that a count within the attempt.
    pub number: u64,
}

const EPOCH_SHIFT: u32 = 40;
const SEQUENCE_MASK: u64 = (1 << EPOCH_SHIFT) - 1;

impl ContainerId {
    /// The first number of each attempt is its master's, and stays unused if the master is unmanaged.
    pub const MASTER_SEQUENCE: u64 = 1;

    /// An id has too few bits for the whole epoch, so each restore raises that at least to the next multiple of this.
    pub const EPOCH_STEP: u32 = 64;
    pub const LAST_EPOCH: u32 = (Self::EPOCH_STEP << 23) - 1;

    pub fn new(attempt: AttemptId, epoch: u32, sequence: u64) -> Self {
        Self { attempt, number: u64::from(epoch / Self::EPOCH_STEP) << EPOCH_SHIFT | sequence & SEQUENCE_MASK }
    }

    pub fn application(self) -> ApplicationId {
        self.attempt.application
    }

    pub fn sequence(self) -> u64 {
        self.number & SEQUENCE_MASK
    }

    pub fn is_master(self) -> bool {
        self.sequence() == Self::MASTER_SEQUENCE
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster_timestamp, self.number)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApplicationId { cluster_timestamp, number } = self.application;
        write!(f, "appattempt_{cluster_timestamp}_{number:04}_{:06}", self.number)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("container_")?;
        if let epoch @ 1.. = self.number >> EPOCH_SHIFT {
            write!(f, "e{epoch:02}_")?;
        }
        let ApplicationId { cluster_timestamp, number } = self.application();
        write!(f, "{cluster_timestamp}_{number:04}_{:02}_{:06}", self.attempt.number, self.sequence())
    }
}

fn application(time: &str, number: &str) -> Option<ApplicationId> {
    Some(ApplicationId { cluster_timestamp: time.parse().ok()?, number: number.parse().ok()? })
}

impl FromStr for ApplicationId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let id = match text.trim().split('_').collect::<Vec<_>>()[..] {
            ["application", time, number] => application(time, number),
            _ => None,
        };
        id.ok_or_else(|| Invalid(format!("{text:?} is not an id like application_1790000000000_0001")))
    }
}

impl FromStr for ContainerId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = || {
            let parts: Vec<_> = text.trim().strip_prefix("container_")?.split('_').collect();
            let (epoch, &[time, app, attempt, sequence]) = parts.split_last_chunk()?;
            let epoch = match epoch {
                [] => 0,
                [epoch] => epoch.strip_prefix('e')?.parse().ok().filter(|epoch| *epoch < 1 << 23)?,
                _ => return None,
            };
            let attempt = AttemptId { application: application(time, app)?, number: attempt.parse().ok()? };
            Some(Self::new(
                attempt,
                epoch * Self::EPOCH_STEP,
                sequence.parse().ok().filter(|sequence| *sequence <= SEQUENCE_MASK)?,
            ))
        };
        parse().ok_or_else(|| Invalid(format!("{text:?} is not an id like container_1790000000000_0001_01_000002")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_print_and_parse_as_yarns_do() {
        let application = ApplicationId { cluster_timestamp: 1790000000000, number: 7 };
        let attempt = AttemptId { application, number: 2 };
        assert_eq!(attempt.to_string(), "appattempt_1790000000000_0007_000002");
        assert_eq!("application_1790000000000_0007".parse(), Ok(application));
        assert_eq!(application.to_string(), "application_1790000000000_0007");
        for (id, text) in [
            (ContainerId::new(attempt, 0, 3), "container_1790000000000_0007_02_000003"),
            (
                ContainerId::new(attempt, 5 * ContainerId::EPOCH_STEP, 1234567),
                "container_e05_1790000000000_0007_02_1234567",
            ),
        ] {
            assert_eq!(id.to_string(), text);
            assert_eq!(text.parse(), Ok(id));
        }
    }

    #[test]
    fn other_text_is_not_an_id() {
        for text in ["", "application_1", "application_1_2_3", "application_x_1", "application_1_4294967296"] {
            assert!(text.parse::<ApplicationId>().is_err(), "{text}");
        }
        for text in ["container_1_2_3", "container_5_1_2_3_4", "container_1_2_3_1099511627776", "application_1_2"] {
            assert!(text.parse::<ContainerId>().is_err(), "{text}");
        }
    }
}
