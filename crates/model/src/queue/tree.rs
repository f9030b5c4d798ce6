//! The queues together, and the templates for those that are created when they are needed.

use std::collections::BTreeMap;

use super::{Order, QueueSpec, Quota, Rule, Scheduling};
use crate::limits::{QUEUE_DEPTH, QUEUES, RULES};
use crate::{Invalid, Partition, QueuePath, Resources, User, require};

/// A queue's place in its tree. A parent's is lower than those of its children. Adding a queue changes none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId(pub u32);

impl QueueId {
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueTree {
    pub scheduling: Scheduling,
    rules: Vec<Rule>,
    /// In their paths `*` stands for a created queue, and a last `**` for any queues.
    templates: Vec<QueueSpec>,
    queues: Vec<QueueSpec>,
    parents: Vec<Option<QueueId>>,
    children: Vec<Vec<QueueId>>,
    ids: BTreeMap<QueuePath, QueueId>,
}

impl Default for QueueTree {
    fn default() -> Self {
        Self::with_one_leaf(Scheduling::default(), QueueSpec::default()).expect("the defaults are valid")
    }
}

impl QueueTree {
    /// The root comes first, and every parent before its children.
    pub fn new(
        scheduling: Scheduling,
        queues: Vec<QueueSpec>,
        templates: Vec<QueueSpec>,
        rules: Vec<Rule>,
    ) -> Result<Self, Invalid> {
        scheduling.validate()?;
        require!(rules.len() <= RULES, "there are more than {RULES} rules");
        require!(templates.len() <= QUEUES, "there are more than {QUEUES} templates");
        rules.iter().try_for_each(Rule::validate)?;
        templates.iter().try_for_each(QueueSpec::validate)?;
        let has_root = queues.first().is_some_and(|root| root.path == QueuePath::root() && root.is_parent);
        require!(has_root, "the first queue must be root, and a parent");
        let guaranteed = queues.iter().chain(&templates).filter(|it| it.has_guarantee());
        let guarantors: std::collections::BTreeSet<_> = guaranteed.filter_map(|it| it.path.parent()).collect();
        let mut tree = Self {
            scheduling,
            rules,
            templates,
            queues: Vec::new(),
            parents: Vec::new(),
            children: Vec::new(),
            ids: BTreeMap::new(),
        };
        for mut queue in queues {
            queue.order = queue.order.or(guarantors.contains(&queue.path).then_some(Order::Utilization));
            tree.add(queue)?;
        }
        Ok(tree)
    }

    /// `root.default`, with the settings of `leaf`.
    pub fn with_one_leaf(scheduling: Scheduling, leaf: QueueSpec) -> Result<Self, Invalid> {
        let leaf = QueueSpec { path: QueuePath::root().child("default")?, ..leaf };
        Self::new(scheduling, vec![QueueSpec::parent(QueuePath::root()), leaf], Vec::new(), Vec::new())
    }

    pub fn add(&mut self, mut queue: QueueSpec) -> Result<QueueId, Invalid> {
        let (id, path) = (QueueId(self.queues.len() as u32), &queue.path);
        queue.validate()?;
        require!(id.index() < QUEUES, "there are more than {QUEUES} queues");
        require!(!self.ids.contains_key(path), "there are two queues named {path}");
        check_path(path)?;
        let parent = path.parent().and_then(|parent| self.id(&parent));
        if id != QueueId::ROOT {
            let parent = parent.map(|parent| self.spec(parent)).filter(|parent| parent.is_parent);
            let parent = parent.ok_or_else(|| Invalid(format!("{path} is not under a parent queue")))?;
            let has_weight = queue.weight != super::Factor::ONE || !queue.minimum.is_empty();
            match parent.order().is_by_weight() {
                true => require!(!queue.has_guarantee(), "{path} has a guarantee, and its parent divides by weight"),
                false => require!(!has_weight, "{path} has a weight or a minimum, and its parent divides by guarantee"),
            }
        }
        queue.order = Some(queue.order());
        self.ids.insert(queue.path.clone(), id);
        parent.into_iter().for_each(|parent| self.children[parent.index()].push(id));
        self.queues.push(queue);
        self.parents.push(parent);
        self.children.push(Vec::new());
        Ok(id)
    }

    /// The same, less the created queues that `is_kept` turns down. It must keep the parents of those that it keeps.
    pub fn pruned(&self, is_kept: impl Fn(QueueId) -> bool) -> Result<Self, Invalid> {
        let queues = self.iter().filter(|(id, it)| !it.is_created || is_kept(*id)).map(|(_, it)| it.clone());
        Self::new(self.scheduling.clone(), queues.collect(), self.templates.clone(), self.rules.clone())
    }

    pub fn queues(&self) -> &[QueueSpec] {
        &self.queues
    }

    pub fn templates(&self) -> &[QueueSpec] {
        &self.templates
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn iter(&self) -> impl Iterator<Item = (QueueId, &QueueSpec)> {
        self.queues.iter().enumerate().map(|(position, queue)| (QueueId(position as u32), queue))
    }

    /// Each parent is followed by all that is beneath it.
    pub fn in_order_of_path(&self) -> Vec<QueueId> {
        let mut all = Vec::from_iter(self.ids.values().copied());
        all.sort_by(|a, b| self.spec(*a).path.parts().cmp(self.spec(*b).path.parts()));
        all
    }

    pub fn id(&self, path: &QueuePath) -> Option<QueueId> {
        self.ids.get(path).copied()
    }

    pub fn spec(&self, id: QueueId) -> &QueueSpec {
        &self.queues[id.index()]
    }

    pub fn parent(&self, id: QueueId) -> Option<QueueId> {
        self.parents[id.index()]
    }

    pub fn children(&self, id: QueueId) -> &[QueueId] {
        &self.children[id.index()]
    }

    /// The queue, and then its parents up to the root.
    pub fn chain(&self, id: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(id), |&id| self.parent(id))
    }

    pub fn is_within(&self, id: QueueId, parent: QueueId) -> bool {
        self.chain(id).any(|it| it == parent)
    }

    /// The value of the queue, or else of its nearest parent that has one.
    pub fn inherited<'a, T>(&'a self, id: QueueId, value: impl Fn(&'a QueueSpec) -> Option<T>) -> Option<T> {
        self.chain(id).find_map(|id| value(self.spec(id)))
    }

    pub fn max_container(&self, id: QueueId) -> Option<&Quota> {
        self.inherited(id, |it| (!it.max_container.is_empty()).then_some(&it.max_container))
    }

    pub fn allows_container(&self, id: QueueId, size: &Resources) -> bool {
        self.max_container(id).is_none_or(|most| most.allows(size))
    }

    pub fn allows_label(&self, id: QueueId, label: &Partition) -> bool {
        self.inherited(id, |it| it.labels.as_ref()).is_none_or(|it| it.contains("*") || it.contains(label.as_str()))
    }

    /// Whether the user's groups could make a difference.
    pub fn needs_groups_of(&self, user: &User) -> bool {
        let mut acls = self.queues.iter().chain(&self.templates).flat_map(|it| [&it.submitters, &it.administrators]);
        !self.scheduling.groups.contains_key(user)
            && (self.rules.iter().any(Rule::needs_groups) || acls.any(|it| it.iter().any(|acl| acl.names_groups())))
    }

    /// The whole path that a name stands for, whether or not there is such a queue.
    pub fn resolve(&self, name: &QueuePath) -> Result<QueuePath, Invalid> {
        let first = name.parts().next().unwrap_or_default();
        if first == QueuePath::ROOT {
            return Ok(name.clone());
        }
        let mut bearers = self.queues.iter().filter(|it| self.scheduling.short_names && it.path.last() == first);
        match (bearers.next(), bearers.next()) {
            (Some(one), Some(other)) => Err(Invalid(format!("{first} could be {} or {}", one.path, other.path))),
            (Some(only), None) => format!("{}{}", only.path, &name.as_str()[first.len()..]).parse(),
            (None, _) => QueuePath::root().child(name.as_str()),
        }
    }

    /// What must be added for `path` to be a leaf: nothing if it is one, and otherwise its missing parents and itself.
    pub fn to_create(&self, path: &QueuePath) -> Result<Vec<QueueSpec>, Invalid> {
        check_path(path)?;
        let lineage = std::iter::successors(Some(path.clone()), QueuePath::parent);
        let missing = Vec::from_iter(lineage.take_while(|it| self.id(it).is_none()));
        let nearest = missing.last().map_or(Some(path.clone()), QueuePath::parent).and_then(|it| self.id(&it));
        let nearest = nearest.ok_or_else(|| Invalid(format!("{path} does not begin with root")))?;
        let QueueSpec { path: above, is_parent, max_created, .. } = self.spec(nearest);
        if missing.is_empty() {
            require!(!is_parent, "{path} is a parent queue, and holds no applications");
            return Ok(Vec::new());
        }
        let mut created = Vec::new();
        for its_path in missing.into_iter().rev() {
            let suits = |it: &&QueueSpec| it.is_parent == (its_path != *path) && self.matches(&it.path, &its_path);
            let template = self.templates.iter().filter(suits).min_by_key(|it| it.path.last() == "**");
            let template = template.filter(|_| *is_parent).ok_or_else(|| self.unknown(path))?;
            created.push(QueueSpec { path: its_path, is_created: true, ..template.clone() });
        }
        let siblings = self.children(nearest).iter().filter(|it| self.spec(**it).is_created).count() as u32;
        require!(max_created.is_none_or(|most| siblings < most), "{above} has all the queues that it may create");
        Ok(created)
    }

    pub fn unknown(&self, path: &QueuePath) -> Invalid {
        const SHOWN: usize = 20;
        let leaves = Vec::from_iter(self.queues.iter().filter(|it| !it.is_parent).map(|it| it.path.as_str()));
        let (known, more) =
            (leaves[..leaves.len().min(SHOWN)].join(", "), if leaves.len() > SHOWN { ", ..." } else { "" });
        Invalid(format!("there is no queue {}; the queues are: {known}{more}", path.relative()))
    }

    fn matches(&self, pattern: &QueuePath, path: &QueuePath) -> bool {
        let (mut parts, mut length) = (path.parts(), 0);
        for wanted in pattern.parts() {
            let Some(part) = parts.next() else { return false };
            length += part.len() + 1;
            let is_declared = || {
                let queue = path.as_str()[..length - 1].parse().ok().and_then(|it| self.id(&it));
                queue.is_some_and(|id| !self.spec(id).is_created)
            };
            match wanted {
                "**" => return true,
                "*" if !is_declared() => {}
                _ if wanted == part => {}
                _ => return false,
            }
        }
        parts.next().is_none()
    }
}

fn check_path(path: &QueuePath) -> Result<(), Invalid> {
    require!(path.parts().count() <= QUEUE_DEPTH, "{path} is more than {QUEUE_DEPTH} queues deep");
    let is_plain = path.parts().all(|part| !part.is_empty() && !part.contains(['*', '%', ',']));
    require!(is_plain, "{path} cannot name a queue: a part of it is empty, or has one of * % ,");
    Ok(())
}
