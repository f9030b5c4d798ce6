//! `capacity-scheduler.xml`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hawser_model::limits::{APPLICATIONS, QUEUE_DEPTH, QUEUES};
use hawser_model::{
    Amount, Delay, Factor, Invalid, Names, Order, Partition, QueuePath, QueueSpec, QueueTree, Quota, Resources, require,
};

use super::site::{Draft, MAX_PRIORITY};
use super::{capacity_checks, mappings};
use crate::ConfigError;
use crate::properties::{Properties, Value, acl, count, factor, integer, millis, number, percent, with_unit};

pub(super) const PREFIX: &str = "yarn.scheduler.capacity.";
const MONITOR: &str = "yarn.resourcemanager.monitor.capacity.preemption.";
const LABELS: &str = "accessible-node-labels";
const CREATION: &str = "auto-queue-creation-v2";

type Result<T> = std::result::Result<T, ConfigError>;

/// The keys of one queue or template. They are sought under each prefix in turn.
pub(super) struct Section<'a> {
    all: &'a Properties,
    prefixes: Vec<String>,
}

impl<'a> Section<'a> {
    pub fn of(all: &'a Properties, path: &QueuePath) -> Self {
        Self { all, prefixes: vec![format!("{PREFIX}{path}.")] }
    }

    pub fn global(all: &'a Properties) -> Self {
        Self { all, prefixes: vec![PREFIX.into()] }
    }

    pub fn get(&self, key: &str) -> Result<Option<Value>> {
        self.prefixes.iter().find_map(|prefix| self.all.get(&format!("{prefix}{key}")).transpose()).transpose()
    }

    pub fn parse<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> std::result::Result<T, Invalid>,
    ) -> Result<Option<T>> {
        self.get(key)?.filter(|it| !it.text.trim().is_empty()).map(|it| it.parse(parse)).transpose()
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.get(key)?.map_or(Ok(None), |it| self.all.flag(&it.key))
    }

    pub fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.flag(key)?.unwrap_or(false))
    }

    /// What stands between `start` and `end` in its keys.
    fn names(&self, start: &str, end: &str) -> BTreeSet<String> {
        let starts = Vec::from_iter(self.prefixes.iter().map(|prefix| format!("{prefix}{start}.")));
        starts
            .iter()
            .flat_map(|it| self.all.beneath(it))
            .filter_map(|it| Some(it.strip_suffix(end)?.to_owned()))
            .collect()
    }

    /// Those for which it has a capacity of its own.
    pub fn labels(&self) -> BTreeSet<String> {
        &self.names(LABELS, ".capacity") | &self.names(LABELS, ".maximum-capacity")
    }
}

pub(super) fn read(all: &Properties, draft: &mut Draft) -> Result<()> {
    scheduling(all, draft)?;
    let root = draft.queues.remove(0);
    Reader { all, draft, depth: 0 }.queue(root, Order::Utilization)?;
    let (scheduling, queues, templates) = (draft.scheduling.clone(), draft.queues.clone(), draft.templates.clone());
    let tree = QueueTree::new(scheduling, queues, templates, Vec::new()).map_err(|it| draft.origin.error(it))?;
    capacity_checks::check(all, &tree, &draft.origin)?;
    limit_applications(all, &tree, &mut draft.queues)?;
    lift_lifetimes(draft, |it| &mut it.max_lifetime);
    lift_lifetimes(draft, |it| &mut it.default_lifetime);
    draft.rules = mappings::read(all, &tree)?;
    Ok(())
}

fn scheduling(all: &Properties, draft: &mut Draft) -> Result<()> {
    let (global, it) = (Section::global(all), &mut draft.scheduling);
    let calculator = |class: &str| match class.strip_prefix("org.apache.hadoop.yarn.util.resource.") {
        Some("DefaultResourceCalculator") => Ok(false),
        Some("DominantResourceCalculator") => Ok(true),
        _ => Err(Invalid(format!("{class} is not Hadoop's default or dominant resource calculator"))),
    };
    it.counts_vcores = global.parse("resource-calculator", calculator)?.unwrap_or(false);
    it.charges_unmanaged = true;
    it.max_applications = global.parse("maximum-applications", count)?.unwrap_or(it.max_applications).min(APPLICATIONS);
    it.max_priority =
        all.parse(MAX_PRIORITY, count)?.map(|it| it.min(i32::MAX as u32) as i32).or(all.is_whole_site.then_some(0));
    it.user_max_running = global.parse("user.max-parallel-apps", count)?;
    for user in global.names("user", ".max-parallel-apps") {
        let limit =
            global.parse(&format!("user.{user}.max-parallel-apps"), |text| Ok((user.parse()?, count(text)?)))?;
        it.max_running_of.extend(limit);
    }
    let node_delay = global.parse("node-locality-delay", count)?.unwrap_or(40);
    let rack_delay = global.parse("rack-locality-additional-delay", integer)?.and_then(|it| u32::try_from(it).ok());
    let delay =
        |missed| if missed == 0 { Delay::default() } else { Delay { time: draft.heartbeat, heartbeats: Some(missed) } };
    (it.node_delay, it.rack_delay) = (delay(node_delay), delay(rack_delay.unwrap_or(node_delay)));

    let monitor = Section { all, prefixes: vec![MONITOR.into()] };
    let policies = all.get("yarn.resourcemanager.scheduler.monitor.policies")?;
    it.preempts = all.flag("yarn.resourcemanager.scheduler.monitor.enable")?.unwrap_or(false)
        && policies.is_none_or(|it| it.text.contains("ProportionalCapacityPreemptionPolicy"))
        && !monitor.is_on("observe_only")?;
    if it.preempts {
        let interval = monitor.parse("monitoring_interval", millis)?.unwrap_or(it.preemption_interval);
        it.preemption_interval = interval.max(Duration::from_millis(10));
        it.preemption_warning = monitor.parse("max_wait_before_kill", millis)?.unwrap_or(it.preemption_warning);
        it.preemption_slack = monitor.parse("max_ignored_over_capacity", factor)?.unwrap_or(Factor::percent(10));
        let order = monitor.get("intra-queue-preemption.preemption-order-policy")?;
        it.preempts_by_priority = order.is_some_and(|it| it.text.trim().eq_ignore_ascii_case("priority_first"));
        draft.queues[0].preempts_within = monitor.is_on("intra-queue-preemption.enabled")?.then_some(true);
    }
    Ok(())
}

struct Reader<'a> {
    all: &'a Properties,
    draft: &'a mut Draft,
    depth: usize,
}

impl Reader<'_> {
    /// A parent that has no order of its own takes `inherited`.
    fn queue(&mut self, mut spec: QueueSpec, inherited: Order) -> Result<()> {
        let (path, section) = (spec.path.clone(), Section::of(self.all, &spec.path));
        let children = |names: &str| {
            require!(self.depth < QUEUE_DEPTH, "queues are over {QUEUE_DEPTH} deep");
            require!(self.draft.queues.len() < QUEUES, "there are more than {QUEUES} queues");
            require!(!names.contains('.'), "a queue's name cannot have a dot: {names}");
            let mut seen = BTreeSet::new();
            let names = names.parse::<Names>()?.0.into_iter().filter(|name| seen.insert(name.clone()));
            names.map(|name| path.child(&name)).collect::<std::result::Result<Vec<_>, _>>()
        };
        let children = section.parse("queues", children)?.unwrap_or_default();
        let is_managed = section.is_on("auto-create-child-queue.enabled")?;
        let creates = section.is_on(&format!("{CREATION}.enabled"))?;
        let (is_reservable, holds_queues) =
            (section.is_on("reservable")?, is_managed || creates || !children.is_empty());
        if !holds_queues && self.depth == 0 {
            return Err(self.draft.origin.error(format!("root has no queues: {PREFIX}root.queues is not set")));
        } else if let Some(reservable) = section.get("reservable")?.filter(|_| is_reservable && holds_queues) {
            return Err(reservable.error("only a leaf can be reservable"));
        }
        spec.is_parent = holds_queues || is_reservable;
        self.settings(&section, &mut spec, holds_queues.then_some(inherited))?;
        let order = spec.order();
        if is_reservable {
            // There are no reservations, so its own leaf has all of it.
            let path = path.child(&format!("{}-default", path.last())).map_err(|it| self.draft.origin.error(it))?;
            let mut leaf = QueueSpec { guarantee: Quota::all(Amount::OfParent(Factor::ONE)), ..QueueSpec::leaf(path) };
            leaf.order = spec.order.replace(inherited);
            self.draft.queues.extend([spec, leaf]);
            return Ok(());
        }
        if is_managed {
            spec.max_created = section.parse("auto-create-child-queue.max-queues", count)?.or(Some(1000));
            self.template(&format!("{path}.*"), vec![format!("{PREFIX}{path}.leaf-queue-template.")], None, false)?;
        } else if creates {
            spec.max_created = section.parse(&format!("{CREATION}.max-queues"), count)?.or(Some(1000));
            self.flexible_templates(&section, &path, order)?;
        }
        self.draft.queues.push(spec);
        self.depth += 1;
        children.into_iter().try_for_each(|child| self.queue(QueueSpec::leaf(child), order))?;
        self.depth -= 1;
        Ok(())
    }

    fn flexible_templates(&mut self, section: &Section<'_>, path: &QueuePath, order: Order) -> Result<()> {
        let key = format!("{CREATION}.maximum-queue-depth");
        let depth = section.parse(&key, count)?.or(Section::global(self.all).parse(&key, count)?).unwrap_or(2);
        let mut parent = path.to_string();
        for level in 1..=depth.min(QUEUE_DEPTH as u32) {
            // A parent's templates may also be written with `*` for the last parts of its path.
            let parts = Vec::from_iter(parent.split('.'));
            let spellings = (0..parts.len().min(depth as usize + 1))
                .map(|stars| parts[..parts.len() - stars].join(".") + &".*".repeat(stars));
            let spellings = Vec::from_iter(spellings);
            let prefixes = |kind: &str| {
                let kinds = |parent| [kind, "template"].map(|kind| format!("{PREFIX}{parent}.{CREATION}.{kind}."));
                spellings.iter().flat_map(kinds).collect()
            };
            let (for_leaf, for_parent) = (prefixes("leaf-template"), prefixes("parent-template"));
            parent += ".*";
            self.template(&parent, for_leaf, None, true)?;
            if level < depth {
                self.template(&parent, for_parent, Some(order), true)?;
            }
        }
        Ok(())
    }

    fn template(
        &mut self,
        pattern: &str,
        prefixes: Vec<String>,
        parent: Option<Order>,
        is_flexible: bool,
    ) -> Result<()> {
        let path = pattern.parse().map_err(|it| self.draft.origin.error(it))?;
        let mut spec = QueueSpec { is_parent: parent.is_some(), ..QueueSpec::leaf(path) };
        if is_flexible {
            spec.guarantee = Quota::all(Amount::Weight(Factor::ONE));
            (spec.user_factor, spec.master_share) = (Some(Factor::UNLIMITED), Some(Factor::ONE));
        }
        self.settings(&Section { all: self.all, prefixes }, &mut spec, parent)?;
        self.draft.templates.push(spec);
        Ok(())
    }

    /// `parent` is the order that it inherits, if it holds queues.
    fn settings(&mut self, section: &Section<'_>, spec: &mut QueueSpec, parent: Option<Order>) -> Result<()> {
        let (global, is_root) = (Section::global(self.all), spec.path == QueuePath::root());
        if is_root {
            // Hadoop gives it everything, whatever these say.
            let keys = section.labels().into_iter().map(|label| format!("{LABELS}.{label}.capacity"));
            keys.chain(["capacity", "maximum-capacity", LABELS].map(String::from))
                .try_for_each(|key| section.get(&key).map(drop))?;
        } else {
            spec.guarantee = section.parse("capacity", guarantee)?.unwrap_or(std::mem::take(&mut spec.guarantee));
            spec.maximum = section.parse("maximum-capacity", maximum)?.unwrap_or_default();
            spec.labels = section.get(LABELS)?.map(|it| it.parse(str::parse)).transpose()?;
            for name in section.labels() {
                let label: Partition = name.parse().map_err(|it| self.draft.origin.error(it))?;
                let own = section.parse(&format!("{LABELS}.{name}.capacity"), guarantee)?;
                spec.label_guarantees.extend(own.map(|it| (label.clone(), it)));
                let own = section.parse(&format!("{LABELS}.{name}.maximum-capacity"), maximum)?;
                spec.label_maximums.extend(own.filter(|it| !it.is_empty()).map(|it| (label, it)));
            }
        }
        spec.default_label = section.parse("default-node-label-expression", str::parse)?;
        spec.is_stopped = section.parse("state", is_stopped)?.unwrap_or(false);
        spec.priority = section.parse("priority", integer)?.unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        spec.max_running = section.parse("max-parallel-apps", count)?.or(global.parse("max-parallel-apps", count)?);
        if self.draft.enforces_acls {
            let read = |key| section.get(key)?.map(|it| acl(&it.text).map_err(|cause| it.error(cause))).transpose();
            (spec.submitters, spec.administrators) = (read("acl_submit_applications")?, read("acl_administer_queue")?);
        }
        // One that is negative is the parent's.
        let seconds = |text: &str| Ok(u64::try_from(integer(text)?).ok().map(|it| it.min(u32::MAX.into())));
        let lifetime = |key| section.parse(key, seconds).map(|it| it.flatten().map(Duration::from_secs));
        (spec.max_lifetime, spec.default_lifetime) =
            (lifetime("maximum-application-lifetime")?, lifetime("default-application-lifetime")?);
        spec.is_preemptable = section.flag("disable_preemption")?.map(|it| !it);
        let spared_within = section.flag("intra-queue-preemption.disable_preemption")?;
        let is_on = self.draft.queues.first().is_some_and(|root| root.preempts_within == Some(true));
        spec.preempts_within =
            spared_within.map(|it| !it && (is_on || spec.preempts_within.is_some())).or(spec.preempts_within);
        self.largest_container(section, spec)?;
        for user in section.names("user-settings", ".weight") {
            let key = format!("user-settings.{user}.weight");
            spec.user_weights.extend(section.parse(&key, |text| Ok((user.parse()?, Factor::new(number(text)?)?)))?);
        }
        spec.order = section.parse("ordering-policy", |text| order(text, parent.is_some()))?.or(parent);
        if parent.is_some() {
            (spec.user_factor, spec.master_share) = (None, None);
            return Ok(());
        }
        let user_factor =
            |text: &str| if number(text)? == -1.0 { Ok(Factor::UNLIMITED) } else { Factor::new(number(text)?) };
        let own = |key, parse: &dyn Fn(&str) -> _, preset: Option<Factor>| {
            Ok::<_, ConfigError>(section.parse(key, parse)?.or(preset).or(global.parse(key, parse)?))
        };
        spec.user_factor = own("user-limit-factor", &user_factor, spec.user_factor)?.or(Some(Factor::ONE));
        spec.user_minimum = own("minimum-user-limit-percent", &percent, None)?.filter(|it| *it != Factor::ONE);
        spec.master_share =
            own("maximum-am-resource-percent", &factor, spec.master_share)?.or(Some(Factor::percent(10)));
        spec.max_applications = section.parse("maximum-applications", integer)?.and_then(|it| it.try_into().ok());
        Ok(())
    }

    fn largest_container(&self, section: &Section<'_>, spec: &mut QueueSpec) -> Result<()> {
        let mut own =
            section.parse("maximum-allocation", |text| vector(text.trim_matches(['[', ']'])))?.unwrap_or_default();
        let older = [(Resources::MEMORY, "maximum-allocation-mb"), (Resources::VCORES, "maximum-allocation-vcores")];
        for (resource, key) in own.is_empty().then_some(older).into_iter().flatten() {
            let most = section.parse(key, integer)?.and_then(|it| u64::try_from(it).ok());
            own.named.extend(most.map(|most| (resource.to_owned(), Amount::Fixed(most))));
        }
        if !own.is_empty() {
            let above =
                self.draft.queues.iter().rev().filter(|it| spec.path.as_str().starts_with(&format!("{}.", it.path)));
            let above = above.map(|it| &it.max_container).find(|it| !it.is_empty()).unwrap_or(&spec.max_container);
            spec.max_container =
                Quota { each: None, named: above.named.clone().into_iter().chain(own.named).collect() };
        }
        Ok(())
    }
}

/// A lifetime of 0 is none, whatever the parent has. Our queues cannot undo what they inherit, so in a file with such a
/// one the parents hand theirs down to the leaves.
fn lift_lifetimes(draft: &mut Draft, lifetime: fn(&mut QueueSpec) -> &mut Option<Duration>) {
    let mut all = Vec::from_iter(draft.queues.iter_mut().chain(&mut draft.templates));
    if !all.iter_mut().any(|it| *lifetime(it) == Some(Duration::ZERO)) {
        return;
    }
    let parents = all.iter_mut().filter(|it| it.is_parent);
    let of_parents = BTreeMap::from_iter(parents.filter_map(|it| Some((it.path.clone(), lifetime(it).take()?))));
    for leaf in all.into_iter().filter(|it| !it.is_parent) {
        let mut lineage = std::iter::successors(leaf.path.parent(), QueuePath::parent);
        let inherited = lineage.find_map(|it| of_parents.get(&it).copied());
        *lifetime(leaf) = lifetime(leaf).or(inherited).filter(|it| !it.is_zero());
    }
}

/// A leaf that sets no limit gets its guarantee's part of the cluster's.
fn limit_applications(all: &Properties, tree: &QueueTree, queues: &mut [QueueSpec]) -> Result<()> {
    let for_each = Section::global(all).parse("global-queue-max-application", count)?.filter(|it| *it > 0);
    let (whole, total) = (tree.scheduling.max_applications, Resources::new(1 << 40, 1 << 40));
    let labels = BTreeSet::from_iter(queues.iter().flat_map(|it| it.label_guarantees.keys().cloned()));
    let shares = Vec::from_iter(labels.into_iter().map(Some).chain([None]).map(|it| tree.divide(&it, &total)));
    for ((id, _), queue) in tree.iter().zip(queues).filter(|(_, it)| !it.is_parent) {
        let is_fixed = |it: &QueueSpec| it.guarantee.fixed(Resources::MEMORY);
        let guarantee = shares.iter().map(|it| it[id.index()].guarantee.memory_mb).max().unwrap_or(0);
        let part = (f64::from(whole) * guarantee as f64 / total.memory_mb as f64 + 1e-3) as u32;
        let usual = for_each.map(|it| it.min(whole)).or(tree.inherited(id, is_fixed).is_none().then_some(part));
        queue.max_applications = queue.max_applications.or(usual).filter(|it| *it < whole);
        let most = queue.max_applications.unwrap_or(whole);
        let of_user = queue.user_factor.filter(|it| *it != Factor::UNLIMITED);
        let of_user = of_user.map(|it| it.of(queue.user_minimum.unwrap_or(Factor::ONE).of(most.into())));
        queue.max_user_applications = of_user.filter(|it| *it < most.into()).map(|it| it as u32);
    }
    Ok(())
}

fn is_stopped(text: &str) -> std::result::Result<bool, Invalid> {
    require!(["running", "stopped"].contains(&&*text.to_ascii_lowercase()), "{text:?} is not RUNNING or STOPPED");
    Ok(text.eq_ignore_ascii_case("stopped"))
}

fn order(text: &str, is_parent: bool) -> std::result::Result<Order, Invalid> {
    match (is_parent, &*text.rsplit('.').next().unwrap_or(text).to_ascii_lowercase()) {
        (true, "utilization") => Ok(Order::Utilization),
        (true, "priority-utilization") => Ok(Order::Priority),
        (true, _) => {
            Err(Invalid(format!("{text} is no ordering policy for a parent: use utilization or priority-utilization")))
        }
        (false, "fifo" | "fifo-with-partitions" | "fifo-for-pending-apps" | "fifoorderingpolicy") => Ok(Order::Fifo),
        (false, "fair" | "fairorderingpolicy") => Ok(Order::Fair),
        (false, _) => Err(Invalid(format!("{text} is no ordering policy for a leaf: use fifo or fair"))),
    }
}

fn vector(text: &str) -> std::result::Result<Quota, Invalid> {
    let part = |part: &str| {
        let (resource, amount) = part.split_once('=').ok_or_else(|| Invalid(format!("{part:?} is not NAME=AMOUNT")))?;
        let (resource, amount) = (Resources::own_name(resource.trim()), amount.trim());
        let amount = match amount.strip_suffix('w') {
            Some(weight) => Amount::Weight(Factor::new(number(weight)?)?),
            None if amount.ends_with('%') => Amount::OfParent(percent(amount)?),
            None => Amount::Fixed(with_unit(amount, resource == Resources::MEMORY)?),
        };
        Ok((resource.to_owned(), amount))
    };
    let named =
        text.split(',').filter(|it| !it.trim().is_empty()).map(part).collect::<std::result::Result<_, Invalid>>()?;
    // Through its text, which checks the names.
    Quota { each: None, named }.to_string().parse()
}

fn guarantee(text: &str) -> std::result::Result<Quota, Invalid> {
    match (text.strip_prefix('[').and_then(|it| it.strip_suffix(']')), text.strip_suffix(['w', 'W'])) {
        (Some(inside), _) => vector(inside),
        (_, Some(weight)) => Ok(Quota::all(Amount::Weight(Factor::new(number(weight.trim())?)?))),
        (None, None) => Ok(Quota::all(Amount::OfParent(percent(text)?))),
    }
}

/// To Hadoop, -1 and an amount of 0 both mean "as much as the parent".
fn maximum(text: &str) -> std::result::Result<Quota, Invalid> {
    let mut quota = if number(text) == Ok(-1.0) { Quota::default() } else { guarantee(text)? };
    quota.named.retain(|_, amount| *amount != Amount::Fixed(0));
    quota.each = quota.each.filter(|it| *it != Amount::OfParent(Factor::ONE));
    Ok(quota)
}
