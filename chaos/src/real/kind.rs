//! The kinds of fault that can be done to real processes.

use std::fmt;
use std::str::FromStr;

use hawser_model::Invalid;

macro_rules! kinds {
    ($($kind:ident = $name:literal, $weight:literal;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum FaultKind {
            $($kind),+
        }

        impl FaultKind {
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            fn name(self) -> &'static str {
                match self { $(Self::$kind => $name),+ }
            }

            /// How often it is drawn, beside the others.
            pub(super) fn weight(self) -> usize {
                match self { $(Self::$kind => $weight),+ }
            }
        }
    };
}

kinds! {
    KillLeader = "kill-leader", 5;
    KillServer = "kill-server", 2;
    KillAllServers = "kill-all-servers", 1;
    RestartServer = "restart-server", 1;
    FreezeLeader = "freeze-leader", 2;
    FreezeServer = "freeze-server", 1;
    PowerCut = "power-cut", 8;
    Partition = "partition", 2;
    PartitionOneWay = "partition-one-way", 1;
    Delay = "delay", 1;
    FullDisk = "full-disk", 1;
    DamageStore = "damage-store", 1;
    WipeStore = "wipe-store", 1;
    RejoinServer = "rejoin-server", 2;
    TransferLead = "transfer-lead", 1;
    BackUp = "back-up", 1;
    ClockJump = "clock-jump", 1;
    HogMemory = "hog-memory", 1;
    KillAgent = "kill-agent", 2;
    UpgradeAgent = "upgrade-agent", 2;
    UnhealthyNode = "unhealthy-node", 1;
    FreezeNode = "freeze-node", 1;
    IsolateNode = "isolate-node", 1;
    KillNode = "kill-node", 1;
    WipeNode = "wipe-node", 1;
    DrainNode = "drain-node", 1;
    KillMaster = "kill-master", 1;
    FreezeMaster = "freeze-master", 1;
    KillContainer = "kill-container", 1;
}

impl FaultKind {
    pub(super) fn needs_faulty_disks(self) -> bool {
        matches!(self, Self::PowerCut | Self::FullDisk)
    }

    pub(super) fn strikes_a_node(self) -> bool {
        self >= Self::KillAgent
    }

    /// Why this machine cannot make the fault, if it cannot.
    pub fn obstacle(self) -> Option<String> {
        match self {
            _ if self.needs_faulty_disks() => super::disk::FaultyDisk::obstacle(),
            Self::ClockJump => {
                super::cluster::faketime_library().is_none().then(|| "libfaketime is not installed".into())
            }
            _ => None,
        }
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FaultKind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let wanted = text.trim().to_lowercase().replace('_', "-");
        let names = || Vec::from_iter(Self::ALL.iter().map(|kind| kind.name())).join(", ");
        let kind = Self::ALL.iter().copied().find(|kind| kind.name() == wanted);
        kind.ok_or_else(|| Invalid(format!("there is no fault {text:?}; the faults are {}", names())))
    }
}
