//! Looks for what is wrong with a cluster, or soon will be.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use hawser_model::{Mebibytes, NodeReport, NodeState};

use crate::{Client, ClusterStatus, Error, Examination, OwnView, Result};

/// Lifetimes and the deadlines of drains go by the leader's clock.
const CLOCK_SPREAD_MS: i64 = 2000;
/// A snapshot is written beside the last, and one that is received is spooled first.
const FREE_TO_USED: u64 = 3;
const LEAST_FREE_BYTES: u64 = 256 << 20;
const NAMES_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Ok,
    Warning,
    Problem,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub check: &'static str,
    pub severity: Severity,
    pub text: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn say(&mut self, check: &'static str, severity: Severity, text: impl Into<String>) {
        self.0.push(Finding { check, severity, text: text.into() });
    }

    /// One for each fault, or if there is none, `well`.
    fn judge(
        &mut self,
        check: &'static str,
        severity: Severity,
        faults: impl IntoIterator<Item = String>,
        well: String,
    ) {
        let before = self.0.len();
        faults.into_iter().for_each(|fault| self.say(check, severity, fault));
        if self.0.len() == before {
            self.say(check, Severity::Ok, well);
        }
    }

    fn of_servers(&mut self, status: &ClusterStatus, up: &[(&str, &OwnView)]) {
        match (&status.leader, status.tolerates) {
            (Some(leader), Some(0)) => self.say(
                "quorum",
                Severity::Warning,
                format!("{leader} leads, and one more failure would stop the cluster"),
            ),
            (Some(leader), Some(spare)) => {
                self.say("quorum", Severity::Ok, format!("{leader} leads, and {spare} more may fail"))
            }
            _ => self.say("quorum", Severity::Problem, "there is no leader; start the servers that are down"),
        }
        let down = status
            .servers
            .iter()
            .filter_map(|it| Some(format!("{} is unreachable: {}", it.name, it.own.as_ref().err()?)));
        self.judge("servers", Severity::Problem, down, format!("all {} answer", up.len()));
        status
            .change
            .iter()
            .for_each(|it| self.say("servers", Severity::Warning, format!("a change is under way: {it}")));

        let disks = up.iter().filter_map(|(name, own)| Some((name, own.disk?)));
        let short = disks.clone().filter(|(_, it)| it.free_bytes < LEAST_FREE_BYTES.max(it.used_bytes * FREE_TO_USED));
        let short = short.map(|(name, it)| format!("{name} has only {} free", Mebibytes(it.free_bytes >> 20)));
        let least = Mebibytes(disks.map(|(_, it)| it.free_bytes >> 20).min().unwrap_or(0));
        self.judge("disks", Severity::Problem, short, format!("each has {least} or more free"));

        let clocks = up.iter().map(|(name, own)| (own.clock_offset_ms, name));
        let spread = clocks.clone().max().zip(clocks.min()).filter(|(most, least)| most.0 - least.0 > CLOCK_SPREAD_MS);
        let spread =
            spread.map(|(most, least)| format!("{} is {} s ahead of {}", most.1, (most.0 - least.0) / 1000, least.1));
        self.judge("clocks", Severity::Problem, spread, format!("within {} s of each other", CLOCK_SPREAD_MS / 1000));

        let failures = up.iter().filter_map(|(name, own)| Some(format!("{name} {}", own.backup_failure.as_ref()?)));
        match up.iter().filter(|(_, own)| own.backs_up).count() {
            0 => self.say("backups", Severity::Warning, "no server takes them by itself; set `backup.folder`"),
            count => self.judge("backups", Severity::Problem, failures, format!("{count} of the servers take them")),
        }
    }

    fn of_states(&mut self, examined: &[(&str, Result<Examination>)], is_marked: bool) {
        let broken = examined.iter().flat_map(|(name, found)| match found {
            Ok(found) => Vec::from_iter(found.violations.iter().map(|it| format!("on {name}, {it}"))),
            Err(error) => vec![format!("{name} could not be examined: {error}")],
        });
        self.judge("invariants", Severity::Problem, broken, format!("they hold on {} replicas", examined.len()));
        if !is_marked {
            return self.say("replicas", Severity::Warning, "they cannot be compared without a quorum");
        }
        let digests =
            Vec::from_iter(examined.iter().filter_map(|(name, found)| Some((*name, &found.as_ref().ok()?.digest))));
        let sharing = |digest| digests.iter().filter(|(_, other)| *other == digest).count();
        let faults = digests.iter().filter_map(|&(name, digest)| match digest {
            None => Some(format!("{name} is too far behind to be compared")),
            Some(_) => (sharing(digest) * 2 <= digests.len() - sharing(&None))
                .then(|| format!("{name} differs from the others")),
        });
        self.judge("replicas", Severity::Problem, faults, format!("{} hold the same state", digests.len()));
    }

    fn of_nodes(&mut self, nodes: &[NodeReport]) {
        let some = |what: &str, is: &dyn Fn(&NodeReport) -> bool| {
            let names = Vec::from_iter(nodes.iter().filter(|node| is(node)).map(|node| node.spec.name.as_str()));
            let more = if names.len() > NAMES_SHOWN { ", ..." } else { "" };
            let shown = names[..names.len().min(NAMES_SHOWN)].join(", ");
            (!names.is_empty()).then(|| format!("{} {what}: {shown}{more}", names.len()))
        };
        let faults = [
            nodes.is_empty().then(|| "none has joined".into()),
            some("lost", &|it| it.state == NodeState::Lost),
            some("unhealthy", &|it| it.state == NodeState::Unhealthy),
            some("silent", &|it| it.silent && it.state != NodeState::Decommissioned),
        ];
        let running = nodes.iter().filter(|it| it.state == NodeState::Running).count();
        self.judge(
            "nodes",
            Severity::Warning,
            faults.into_iter().flatten(),
            format!("{running} of {} take work", nodes.len()),
        );
    }
}

impl Client {
    /// Without a quorum it checks what it can. It needs an administrator's token.
    pub async fn doctor(&self) -> Result<(ClusterStatus, Vec<Finding>)> {
        let (status, mut findings) = (self.status().await?, Findings::default());
        let up = Vec::from_iter(status.servers.iter().filter_map(|it| Some((it.name.as_str(), it.own.as_ref().ok()?))));
        findings.of_servers(&status, &up);
        let (mut mark, mut nodes) = (None, Vec::new());
        if status.leader.is_some() {
            (mark, nodes) = (self.mark().await?, self.nodes().await?);
            findings.of_nodes(&nodes);
        }
        let reachable = status.servers.iter().filter(|it| it.own.is_ok());
        let mut examined =
            join_all(reachable.map(async |it| (it.name.as_str(), self.examine(&it.address, mark).await))).await;
        if let Some(at) = examined.iter().position(|(_, found)| matches!(found, Err(Error::Refused { .. }))) {
            examined.swap_remove(at).1?;
        }
        findings.of_states(&examined, mark.is_some());

        let ours = nodes.iter().filter(|it| it.spec.stock.is_none() && it.state != NodeState::Lost);
        let versions =
            BTreeSet::from_iter(up.iter().map(|(_, own)| &*own.version).chain(ours.map(|it| &*it.spec.version)));
        let listed = Vec::from_iter(versions.iter().copied()).join(", ");
        let mixed = (versions.len() > 1).then(|| format!("an upgrade is unfinished: {listed} are running"));
        findings.judge("versions", Severity::Warning, mixed, format!("all run {listed}"));
        findings.say("certificates", Severity::Warning, "there are none: traffic is not encrypted");
        drop((up, examined));
        Ok((status, findings.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replica_that_differs_or_lags_is_named() {
        let verdict = |digests: &[Option<u8>]| {
            let found =
                |digest: &Option<u8>| Ok(Examination { violations: Vec::new(), digest: digest.map(|it| vec![it]) });
            let mut findings = Findings::default();
            findings.of_states(&Vec::from_iter(["a", "b", "c"].into_iter().zip(digests.iter().map(found))), true);
            Vec::from_iter(findings.0.into_iter().filter(|it| it.severity == Severity::Problem).map(|it| it.text))
        };
        assert_eq!(verdict(&[Some(1), Some(1), Some(1)]), [""; 0]);
        assert_eq!(verdict(&[Some(1), Some(2), Some(1)]), ["b differs from the others"]);
        assert_eq!(verdict(&[Some(1), Some(2)]), ["a differs from the others", "b differs from the others"]);
        assert_eq!(verdict(&[Some(1), None, None]).len(), 2);
    }
}
