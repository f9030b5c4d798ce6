//! `fair-scheduler.xml`.

use std::time::Duration;

use hawser_model::{Amount, Delay, Factor, Invalid, Order, QueuePath, QueueSpec, Quota, Resources, require};

use super::fair_rules;
use super::site::Draft;
use crate::ConfigError;
use crate::properties::{Properties, acl, count, factor, integer, is_true, millis, number, with_unit};
use crate::xml::Element;

pub(super) const PREFIX: &str = "yarn.scheduler.fair.";

pub(super) fn read(root: Option<&Element>, site: &Properties, draft: &mut Draft) -> Result<(), ConfigError> {
    scheduling(site, draft)?;
    if let Some(other) = root.filter(|it| it.name != "allocations") {
        return Err(other.origin.error(format!("it begins with <{}>, not <allocations>", other.name)));
    }
    // What every queue has unless it says otherwise.
    let mut usual = QueueSpec { order: Some(Order::Fair), ..QueueSpec::default() };
    let (mut queues, mut rules) = (Vec::new(), None);
    for element in root.iter().flat_map(|it| &it.children) {
        let (top, scheduling) = (&mut draft.queues[0], &mut draft.scheduling);
        match &*element.name {
            "queue" | "pool" => queues.push(element),
            "queuePlacementPolicy" => rules = Some(element),
            "userMaxAppsDefault" => scheduling.user_max_running = Some(element.parse_text(count)?),
            "queueMaxAppsDefault" => usual.max_running = Some(element.parse_text(count)?),
            "queueMaxResourcesDefault" => usual.maximum = element.parse_text(resources)?,
            "queueMaxAMShareDefault" => top.master_share = Some(element.parse_text(master_share)?),
            "defaultMinSharePreemptionTimeout" => top.minimum_timeout = element.parse_text(timeout)?,
            "defaultFairSharePreemptionTimeout" => top.fair_timeout = element.parse_text(timeout)?,
            "fairSharePreemptionTimeout" => top.fair_timeout = top.fair_timeout.or(element.parse_text(timeout)?),
            "defaultFairSharePreemptionThreshold" => {
                top.fair_threshold = Some(element.parse_text(factor)?.min(Factor::ONE))
            }
            "defaultQueueSchedulingPolicy" | "defaultQueueSchedulingMode" => match element.parse_text(order)? {
                Order::Fifo => {
                    return Err(element.origin.error("fifo cannot be the default policy, as it is none for a parent"));
                }
                order => usual.order = Some(order),
            },
            "user" => {
                let user: hawser_model::User = element
                    .attribute("name")
                    .unwrap_or_default()
                    .trim()
                    .parse()
                    .map_err(|it| element.origin.error(it))?;
                for part in &element.children {
                    match &*part.name {
                        "maxRunningApps" => scheduling.max_running_of.extend([(user.clone(), part.parse_text(count)?)]),
                        _ => draft.ignored.push(part.as_ignored()),
                    }
                }
            }
            _ => draft.ignored.push(element.as_ignored()),
        }
    }
    let top = &mut draft.queues[0];
    (top.order, top.max_running, top.maximum) = (usual.order, usual.max_running, usual.maximum.clone());
    let anywhere = QueuePath::root().child("**").map_err(|it| draft.origin.error(it))?;
    draft.templates.extend([false, true].map(|is_parent| QueueSpec {
        path: anywhere.clone(),
        is_parent,
        ..usual.clone()
    }));

    let mut reader = Reader { draft, usual };
    match queues.iter().find(|it| name_of(it).eq_ignore_ascii_case(QueuePath::ROOT)) {
        Some(root) if queues.len() > 1 => return Err(root.origin.error("no other queue can stand beside root")),
        Some(root) => reader.fill(0, root)?,
        None => queues.into_iter().try_for_each(|queue| reader.queue(0, queue))?,
    }
    draft.rules = fair_rules::read(rules, site, &mut draft.ignored)?;
    Ok(())
}

fn scheduling(site: &Properties, draft: &mut Draft) -> Result<(), ConfigError> {
    let (it, key) = (&mut draft.scheduling, |name: &str| format!("{PREFIX}{name}"));
    (it.short_names, it.max_priority) = (false, Some(0));
    let increment = |resource: &str, older: &str| -> Result<_, ConfigError> {
        let newer = format!("yarn.resource-types.{resource}.increment-allocation");
        let older = site.parse(&format!("yarn.scheduler.increment-allocation-{older}"), count)?.map(u64::from);
        Ok(site.parse(&newer, |text| with_unit(text, resource != Resources::VCORES))?.or(older))
    };
    it.increment = Resources::new(
        increment("memory-mb", "mb")?.unwrap_or(1024).max(1),
        increment("vcores", "vcores")?.unwrap_or(1),
    );
    // A threshold is a share of the nodes, each of which beats once in an interval.
    let is_continuous = site.flag(&key("continuous-scheduling-enabled"))?.unwrap_or(false);
    for (delay, level) in [(&mut it.node_delay, "node"), (&mut it.rack_delay, "rack")] {
        let time = match is_continuous {
            true => site.parse(&key(&format!("locality-delay-{level}-ms")), millis)?,
            false => site
                .parse(&key(&format!("locality.threshold.{level}")), number)?
                .map(|it| draft.heartbeat.mul_f64(it.clamp(0.0, 1.0))),
        };
        *delay = Delay { time: Duration::from_millis(time.unwrap_or_default().as_millis() as u64), heartbeats: None };
    }
    it.preempts = site.flag(&key("preemption"))?.unwrap_or(false);
    if it.preempts {
        let interval = site.parse(&key("update-interval-ms"), millis)?.unwrap_or(Duration::from_millis(500));
        it.preemption_interval = interval.max(Duration::from_millis(10));
        it.preemption_warning = site.parse(&key("waitTimeBeforeKill"), millis)?.unwrap_or(it.preemption_warning);
        it.preemption_min_use =
            site.parse(&key("preemption.cluster-utilization-threshold"), factor)?.unwrap_or(Factor::percent(80));
    }
    Ok(())
}

fn name_of(queue: &Element) -> &str {
    queue.attribute("name").unwrap_or_default().trim()
}

struct Reader<'a> {
    draft: &'a mut Draft,
    usual: QueueSpec,
}

impl Reader<'_> {
    /// As in Hadoop, a queue that is written twice has the settings of both.
    fn queue(&mut self, parent: usize, element: &Element) -> Result<(), ConfigError> {
        let (name, queues) = (name_of(element), &mut self.draft.queues);
        if name.is_empty() || name.contains(['.', char::REPLACEMENT_CHARACTER]) {
            return Err(element
                .origin
                .error(format!("{name:?} cannot name a queue: it is empty, has a dot, or is not UTF-8")));
        } else if queues.len() == hawser_model::limits::QUEUES {
            return Err(element.origin.error(format!("there are more than {} queues", queues.len())));
        }
        let path = queues[parent].path.child(name).map_err(|it| element.origin.error(it))?;
        let at = queues.iter().skip(parent).position(|it| it.path == path).map_or(queues.len(), |it| it + parent);
        if at == queues.len() {
            queues.push(QueueSpec { path, ..self.usual.clone() });
        }
        self.fill(at, element)
    }

    fn fill(&mut self, at: usize, element: &Element) -> Result<(), ConfigError> {
        let children = || element.children.iter().filter(|it| ["queue", "pool"].contains(&&*it.name));
        let holds_queues = children().next().is_some()
            || element.attribute("type").is_some_and(|it| it.trim().eq_ignore_ascii_case("parent"));
        let Draft { queues, templates, ignored, enforces_acls, .. } = &mut *self.draft;
        let spec = &mut queues[at];
        spec.is_parent |= holds_queues;
        for part in &element.children {
            let read_acl = || acl(&part.text).map(Some).map_err(|it| part.origin.error(it));
            match &*part.name {
                "queue" | "pool" => {}
                "maxAMShare" | "reservation" if holds_queues => {
                    return Err(part
                        .origin
                        .error(format!("<{}> is only for a leaf, and {} is a parent", part.name, spec.path)));
                }
                "reservation" => spec.is_parent = true,
                "maxAMShare" => spec.master_share = Some(part.parse_text(master_share)?),
                "minResources" => spec.minimum = part.parse_text(resources)?,
                "maxResources" => spec.maximum = part.parse_text(resources)?,
                "maxContainerAllocation" => spec.max_container = part.parse_text(resources)?,
                "maxChildResources" => {
                    let (path, maximum) =
                        (spec.path.child("*").map_err(|it| part.origin.error(it))?, part.parse_text(resources)?);
                    let template = QueueSpec { path, maximum, ..self.usual.clone() };
                    templates.extend([QueueSpec { is_parent: true, ..template.clone() }, template]);
                }
                "maxRunningApps" => spec.max_running = Some(part.parse_text(count)?),
                "weight" => spec.weight = part.parse_text(factor)?,
                "schedulingPolicy" | "schedulingMode" => spec.order = Some(part.parse_text(order)?),
                "aclSubmitApps" if *enforces_acls => spec.submitters = read_acl()?,
                "aclAdministerApps" if *enforces_acls => spec.administrators = read_acl()?,
                "minSharePreemptionTimeout" => spec.minimum_timeout = part.parse_text(timeout)?,
                "fairSharePreemptionTimeout" => spec.fair_timeout = part.parse_text(timeout)?,
                "fairSharePreemptionThreshold" => spec.fair_threshold = Some(part.parse_text(factor)?.min(Factor::ONE)),
                // A queue beneath one that forbids it cannot allow it again.
                "allowPreemptionFrom" => spec.is_preemptable = (!is_true(&part.text)).then_some(false),
                _ => ignored.push(part.as_ignored()),
            }
        }
        spec.maximum = spec.maximum.raised_to(&spec.minimum);
        spec.validate().map_err(|it| element.origin.error(it))?;
        children().try_for_each(|child| self.queue(at, child))
    }
}

fn order(text: &str) -> Result<Order, Invalid> {
    match &*text.rsplit('.').next().unwrap_or(text).to_ascii_lowercase() {
        "fifo" | "fifopolicy" => Ok(Order::Fifo),
        "fair" | "fairsharepolicy" => Ok(Order::Fair),
        "drf" | "dominantresourcefairnesspolicy" => Ok(Order::Drf),
        _ => Err(Invalid(format!("{text} is not fifo, fair or drf"))),
    }
}

fn master_share(text: &str) -> Result<Factor, Invalid> {
    Ok(if number(text)? == -1.0 { Factor::UNLIMITED } else { factor(text)?.min(Factor::ONE) })
}

/// In seconds. One that is negative is not set.
fn timeout(text: &str) -> Result<Option<Duration>, Invalid> {
    Ok(u64::try_from(integer(text)?).ok().map(|it| Duration::from_secs(it.min(1 << 36))))
}

/// `1024 mb, 2 vcores`, `50%`, `50% cpu, 15% memory`, or `memory-mb=1024, vcores=50%`.
fn resources(text: &str) -> Result<Quota, Invalid> {
    let mut quota = Quota::default();
    // Hadoop takes more than 100%, which comes to all that there is.
    let share = |text: &str| {
        let percent = number(text.trim().trim_end_matches('%').trim())?;
        require!(percent >= 0.0, "{text} is negative");
        Factor::new(percent.min(100.0) / 100.0).map(Amount::OfCluster)
    };
    if text.contains('=') {
        for part in text.split(',') {
            let (resource, amount) =
                part.split_once('=').ok_or_else(|| Invalid(format!("{part:?} is not NAME=AMOUNT")))?;
            let resource = Resources::own_name(resource.trim());
            let amount = if amount.contains('%') {
                share(amount)?
            } else {
                Amount::Fixed(with_unit(amount.trim(), resource == Resources::MEMORY)?)
            };
            quota.named.insert(resource.into(), amount);
        }
        return quota.to_string().parse();
    } else if text.ends_with('%') && !text.contains(',') {
        return share(text).map(Quota::all);
    }
    let lower = text.to_ascii_lowercase();
    let units = [
        ("mb", Resources::MEMORY),
        ("memory", Resources::MEMORY),
        ("vcores", Resources::VCORES),
        ("cpu", Resources::VCORES),
    ];
    for (before, resource) in
        units.into_iter().filter_map(|(unit, resource)| Some((lower.split_once(unit)?.0.trim_end(), resource)))
    {
        let amount = before.rsplit(|c: char| c == ',' || c.is_ascii_alphabetic()).next().unwrap_or_default().trim();
        quota.named.insert(
            resource.into(),
            if amount.ends_with('%') { share(amount)? } else { Amount::Fixed(with_unit(amount, false)?) },
        );
    }
    require!(quota.named.len() == 2, "{text:?} is not like 1024 mb, 2 vcores, or like 50%");
    Ok(quota)
}
