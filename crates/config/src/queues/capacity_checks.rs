//! The files that Hadoop's Capacity scheduler refuses, although they would make a tree.

use std::collections::BTreeSet;

use hawser_model::{Amount, Factor, Partition, QueueId, QueueSpec, QueueTree, Quota, Resources};

use super::capacity::Section;
use crate::ConfigError;
use crate::properties::Properties;
use crate::source::Origin;

/// By how many percent the children of a queue may miss 100.
pub(super) const LEEWAY: f64 = 0.05;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Percentage,
    Weight,
    Absolute,
}

impl Mode {
    fn of(quota: &Quota) -> Option<Self> {
        match quota.each {
            Some(Amount::Weight(_)) => Some(Self::Weight),
            Some(amount) => (amount != Amount::OfParent(Factor::ZERO)).then_some(Self::Percentage),
            None => (!quota.is_empty()).then_some(Self::Absolute),
        }
    }
}

struct Check<'a> {
    all: &'a Properties,
    tree: &'a QueueTree,
    file: &'a Origin,
}

pub(super) fn check(all: &Properties, tree: &QueueTree, file: &Origin) -> Result<(), ConfigError> {
    let (check, is_legacy) = (Check { all, tree, file }, Section::global(all).flag("legacy-queue-mode.enabled")?);
    for (id, spec) in tree.iter() {
        check.against_parent(id)?;
        if is_legacy.unwrap_or(true)
            && !tree.children(id).is_empty()
            && !Section::of(all, &spec.path).is_on("reservable")?
        {
            let labelled = tree.queues().iter().filter(|it| id == QueueId::ROOT || it.path == spec.path);
            let labels = BTreeSet::from_iter(labelled.flat_map(|it| Section::of(all, &it.path).labels()));
            let labels = labels.iter().filter_map(|it| it.parse().ok());
            [None].into_iter().chain(labels.map(Some)).try_for_each(|label| check.children(id, &label))?;
        }
    }
    Ok(())
}

fn memory(quota: Option<&Quota>) -> u64 {
    quota.and_then(|it| it.fixed(Resources::MEMORY)).unwrap_or(0)
}

impl Check<'_> {
    /// It points at that key of the queue.
    fn require(
        &self,
        holds: bool,
        queue: &QueueSpec,
        key: &str,
        cause: impl FnOnce() -> String,
    ) -> Result<(), ConfigError> {
        match holds {
            true => Ok(()),
            false => Err(Section::of(self.all, &queue.path)
                .get(key)?
                .as_ref()
                .map_or(self.file, |it| &it.origin)
                .error(cause())),
        }
    }

    fn against_parent(&self, id: QueueId) -> Result<(), ConfigError> {
        let (tree, spec, path) = (self.tree, self.tree.spec(id), &self.tree.spec(id).path);
        let longest = tree.inherited(id, |it| it.max_lifetime).filter(|it| !it.is_zero());
        let is_within = longest.is_none() || spec.default_lifetime <= longest;
        self.require(is_within, spec, "default-application-lifetime", || {
            format!("the default lifetime of {path} is over its maximum")
        })?;
        let may_use = spec.default_label.as_ref().is_none_or(|label| tree.allows_label(id, label));
        self.require(may_use, spec, "default-node-label-expression", || {
            format!("{path} may not use its own default label")
        })?;
        let Some(parent) = tree.parent(id) else { return Ok(()) };

        let allowed = tree.inherited(parent, |it| it.labels.as_ref()).filter(|it| !it.contains("*"));
        let is_subset =
            allowed.is_none_or(|allowed| spec.labels.iter().flat_map(|it| &it.0).all(|it| allowed.contains(it)));
        self.require(is_subset, spec, "accessible-node-labels", || {
            format!("{path} has a label that its parent lacks")
        })?;
        let runs = !spec.is_stopped && Section::of(self.all, path).get("state")?.is_some();
        let is_under_stopped = tree.inherited(parent, |it| it.is_stopped.then_some(())).is_some();
        self.require(!(runs && is_under_stopped), spec, "state", || {
            format!("{path} cannot run while its parent is stopped")
        })?;
        let (own, above) =
            (memory(Some(&spec.maximum)), tree.inherited(parent, |it| it.maximum.fixed(Resources::MEMORY)));
        self.require(above.is_none_or(|it| own <= it), spec, "maximum-capacity", || {
            format!("the maximum of {path} is over its parent's")
        })?;
        let most = Some(own).filter(|it| *it > 0).or(above);
        let is_within = most.is_none_or(|most| memory(Some(&spec.guarantee)) <= most);
        self.require(is_within, spec, "capacity", || format!("the capacity of {path} is over its maximum"))
    }

    fn children(&self, id: QueueId, label: &Option<Partition>) -> Result<(), ConfigError> {
        let (tree, parent, is_root) = (self.tree, self.tree.spec(id), id == QueueId::ROOT);
        let quota = |id: QueueId| {
            label.as_ref().map_or(Some(&tree.spec(id).guarantee), |it| tree.spec(id).label_guarantees.get(it))
        };
        let whose = format!(
            "the queues of {}{}",
            parent.path,
            label.iter().map(|it| format!(", for the label {it},")).collect::<String>()
        );
        let require = |holds, cause: String| self.require(holds, parent, "queues", || format!("{whose} {cause}"));
        let modes = BTreeSet::from_iter(tree.children(id).iter().filter_map(|&it| Mode::of(quota(it)?)));
        require(
            modes.len() <= 1,
            "mix percentages, weights or amounts, which needs legacy-queue-mode.enabled=false".into(),
        )?;
        let (mode, own_mode) =
            (modes.first().copied(), if is_root { Some(Mode::Percentage) } else { quota(id).and_then(Mode::of) });
        let agrees = is_root || (mode == Some(Mode::Absolute)) == (own_mode == Some(Mode::Absolute));
        require(agrees || label.is_some(), "and their parent must all have amounts, or none of them".into())?;
        let children = || tree.children(id).iter().map(|&it| quota(it));
        match mode {
            Some(Mode::Weight) => Ok(()),
            Some(Mode::Absolute) => {
                let (sum, own) = (children().map(memory).sum::<u64>(), memory(quota(id)));
                require(own == 0 || sum <= own, format!("come to {sum} MiB, and their parent has {own}"))
            }
            Some(Mode::Percentage) | None => {
                let sum = percent_sum(children().flatten(), Resources::MEMORY);
                let may_differ = Section::of(self.all, &parent.path).is_on("allow-zero-capacity-sum")?;
                let is_right = match own_mode {
                    _ if sum > LEEWAY && (sum - 100.0).abs() > LEEWAY => false,
                    Some(Mode::Percentage) if !may_differ => sum > LEEWAY,
                    None if !may_differ && sum > LEEWAY => {
                        return require(false, "have capacity, and their parent has none".into());
                    }
                    _ => true,
                };
                require(is_right, format!("have capacities that add up to {sum}, not 100"))
            }
        }
    }
}

pub(super) fn percent_sum<'a>(quotas: impl Iterator<Item = &'a Quota>, resource: &str) -> f64 {
    let share = |it: &Quota| if let Some(Amount::OfParent(share)) = it.get(resource) { share.0 } else { 0 };
    Factor(quotas.map(share).sum()).as_percent()
}
