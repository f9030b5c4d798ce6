//! What a run is to do, from flags or from a file.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use hawser_config::{ConfigError, Keys, Setting};
use hawser_model::{Invalid, require};

use super::{Fault, FaultKind};

/// Kinds of fault that this machine cannot make, with why.
pub type Skipped = BTreeMap<FaultKind, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Scenario {
    pub servers: u16,
    pub nodes: u16,
    pub duration: Duration,
    pub seed: u64,
    /// The kinds to draw from. `None` is all that this machine can make.
    pub drawn: Option<Vec<FaultKind>>,
    pub timed: Vec<TimedFault>,
    /// A command of the user's, run beside the built-in workload.
    pub workload: Vec<String>,
    pub settings: Vec<Setting>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TimedFault {
    pub at: Duration,
    pub fault: Fault,
}

impl Default for Scenario {
    fn default() -> Self {
        let (timed, workload, settings) = Default::default();
        Self {
            servers: 3,
            nodes: 2,
            duration: Duration::from_secs(60),
            seed: 0,
            drawn: None,
            timed,
            workload,
            settings,
        }
    }
}

impl Scenario {
    /// A file that times its faults draws no others, unless it lists some.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let (mut keys, default) = (Keys::read(path)?, Self::default());
        let timed = keys.tables("fault")?.into_iter().map(|mut keys| {
            let (at, lasts) = (
                keys.duration("at", Duration::ZERO, Duration::ZERO)?,
                keys.duration("for", Duration::ZERO, Duration::from_secs(1))?,
            );
            let (kind, target) = (keys.optional("kind")?, keys.optional("target")?);
            keys.note_if_missing("kind", kind.is_none());
            keys.finish()?;
            Ok(TimedFault { at, fault: Fault { kind: kind.unwrap_or(FaultKind::KillLeader), target, lasts } })
        });
        let (timed, drawn): (Vec<_>, _) = (timed.collect::<Result<_, ConfigError>>()?, keys.list("faults")?);
        let scenario = Self {
            servers: keys.optional("servers")?.unwrap_or(default.servers),
            nodes: keys.optional("nodes")?.unwrap_or(default.nodes),
            duration: keys.duration("duration", Duration::ZERO, default.duration)?,
            seed: keys.optional("seed")?.unwrap_or(default.seed),
            drawn: Some(drawn).filter(|drawn| !drawn.is_empty() || !timed.is_empty()),
            workload: keys.words("workload")?,
            settings: keys.list("set")?,
            timed,
        };
        keys.finish().map(|()| scenario)
    }

    /// The kinds to draw, and those left out with why. One that was asked for by name is never left out.
    pub fn possible_kinds(&self) -> Result<(Vec<FaultKind>, Skipped), Invalid> {
        require!(
            (1..=9).contains(&self.servers) && (1..=100).contains(&self.nodes),
            "a run has 1 to 9 servers, and 1 to 100 nodes"
        );
        for TimedFault { fault, .. } in &self.timed {
            let (prefix, count) =
                if fault.kind.strikes_a_node() { ("node", self.nodes) } else { ("server", self.servers) };
            let names = |prefix: &'static str, count: u16| (1..=count).map(move |number| format!("{prefix}-{number}"));
            let mut targets = names(prefix, count)
                .chain(names("node", if fault.kind == FaultKind::ClockJump { self.nodes } else { 0 }));
            if let Some(target) = &fault.target {
                require!(
                    targets.any(|name| name == *target),
                    "{} cannot be done to {target:?}; name {prefix}-1 to {prefix}-{count}",
                    fault.kind
                );
            }
        }
        let named = self.drawn.iter().flatten().copied().chain(self.timed.iter().map(|timed| timed.fault.kind));
        if let Some((kind, obstacle)) = named.into_iter().find_map(|kind| Some((kind, kind.obstacle()?))) {
            require!(false, "this machine cannot make the fault {kind}: {obstacle}");
        }
        if let Some(drawn) = &self.drawn {
            return Ok((drawn.clone(), Skipped::new()));
        }
        let skipped: Skipped = FaultKind::ALL.iter().filter_map(|&kind| Some((kind, kind.obstacle()?))).collect();
        Ok((FaultKind::ALL.iter().copied().filter(|kind| !skipped.contains_key(kind)).collect(), skipped))
    }
}
