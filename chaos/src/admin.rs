//! An administrator's commands as faults. Each is given again until it takes, as a person would, and is then checked.

use std::io::Cursor;
use std::time::Duration;

use hawser_client::{Client, Code, Error, MemberWish, Result};
use hawser_model::{ApplicationFilter, Invalid, NodeEdit, NodeReport, NodeState, require};
use tokio::time::{sleep, timeout};

use crate::History;

/// Other faults may hold a change up, or have it undone, but all of them end.
const PATIENCE: Duration = Duration::from_secs(120);
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub(crate) struct Admin {
    pub client: Client,
    pub history: History,
}

impl Admin {
    async fn insist<T, F: Future<Output = Result<T>>>(&self, what: &str, mut attempt: impl FnMut() -> F) -> Option<T> {
        let mut last = String::from("no answer");
        let tries = async {
            loop {
                match attempt().await {
                    Ok(done) => return done,
                    Err(error) => last = error.to_string(),
                }
                tracing::info!(what, cause = last, "an administrator tries again");
                sleep(RETRY_AFTER).await;
            }
        };
        let done = timeout(PATIENCE, tries).await.ok();
        if done.is_none() {
            self.history.violation(format_args!("{PATIENCE:?} were not enough to {what}: {last}"));
        }
        done
    }

    pub async fn change(&self, joiner: Option<(&str, &str)>, leaver: Option<&str>) {
        let wish = &MemberWish {
            joiner: joiner.and_then(|(name, address)| Some((name.into(), address.parse().ok()?))),
            leaver: leaver.map(Into::into),
        };
        let attempt = || async { self.client.change_members(wish, &self.client.plan_members(wish).await?, drop).await };
        self.insist(&format!("make the change {wish:?}"), attempt).await;
    }

    pub async fn transfer(&self) {
        self.insist("hand over the lead", || self.client.transfer(None, false)).await;
    }

    /// Drains the node while `meanwhile` runs, and resumes it.
    pub async fn drain<T>(&self, node: &str, within: Duration, meanwhile: impl Future<Output = T>) -> T {
        let (names, drain) = (&[node.to_owned()], &NodeEdit::Drain { within: Some(within), reason: String::new() });
        let attempt = || async {
            match self.client.edit_nodes(names, None, drain, false).await {
                // It has yet to join.
                Err(Error::Refused { code: Code::NotFound, .. }) => Ok(false),
                result => result.map(|_| true),
            }
        };
        let is_draining = self.insist("drain a node", attempt).await == Some(true);
        let result = meanwhile.await;
        if is_draining {
            let nodes = self.insist("list the nodes", || self.client.nodes()).await.unwrap_or_default();
            if nodes.iter().any(|it| it.spec.name.as_str() == node && it.drain.is_none()) {
                self.history.violation(format_args!("the drain of {node} was acknowledged, and is gone"));
            }
            self.insist("resume a node", || self.client.edit_nodes(names, None, &NodeEdit::Resume, false)).await;
        }
        result
    }

    /// For a node that has just fallen ill. The servers must come to know, and give it nothing while `meanwhile` runs.
    pub async fn watch_unhealthy<T>(&self, node: &str, meanwhile: impl Future<Output = T>) -> T {
        let containers = || async {
            let report = self.client.nodes().await?.into_iter().find(|it| it.spec.name.as_str() == node);
            let report = report.filter(|it| it.state == NodeState::Unhealthy);
            report.map(|it| it.containers).ok_or_else(|| Error::from(Invalid(format!("{node} is not UNHEALTHY"))))
        };
        let before = self.insist("find a node unhealthy", containers).await;
        let result = meanwhile.await;
        if let (Some(before), Ok(after)) = (before, containers().await)
            && after > before
        {
            self.history.violation(format_args!("{node} went from {before} to {after} containers while unhealthy"));
        }
        result
    }

    /// Until the servers know that the node is well, its next illness cannot be told from this one.
    pub async fn watch_recovery(&self, node: &str) {
        let is_well = || async {
            let is_ill = |it: &NodeReport| it.spec.name.as_str() == node && it.state == NodeState::Unhealthy;
            require!(!self.client.nodes().await?.iter().any(is_ill), "{node} is still UNHEALTHY");
            Ok(())
        };
        self.insist("find a node well again", is_well).await;
    }

    /// The backup must be sound, and unless the history `forgets`, hold every application that was there before it.
    pub async fn back_up(&self, forgets: bool) {
        let all = &ApplicationFilter { include_ended: true, ..ApplicationFilter::default() };
        let before = self.insist("list the applications", || self.client.list(all)).await.unwrap_or_default();
        let attempt = || self.client.back_up(|| Ok(Cursor::new(Vec::new())), drop);
        let Some(file) = self.insist("take a backup", attempt).await else { return };
        match file.and_then(hawser_server::backup::verify_stream) {
            Err(error) => self.history.violation(format_args!("a backup is unsound: {error}")),
            Ok(backup) => {
                let (live, archive) = (backup.facts.applications.keys(), backup.facts.archive.iter().map(|it| &it.id));
                let held = std::collections::BTreeSet::from_iter(live.chain(archive));
                if let Some(lost) = before.iter().find(|it| !forgets && !held.contains(&it.id)) {
                    self.history.violation(format_args!("a backup lacks {}", lost.id));
                }
            }
        }
    }
}
