//! What a master sends in `allocate`, as a change.

use std::collections::{BTreeMap, BTreeSet};

use hawser_hadoop_wire::{Class, Exception, pb};
use hawser_model::limits::CHANGE_ITEMS;
use hawser_model::{Ask, AskKey, Change, Cursor, NodeName, Partition, Place, Resize, Resources, Shape};
use hawser_state::{Application, Attempt, Cluster};

use crate::not_supported;

pub(super) const ANY: &str = "*";
/// What YARN gives to one who asks for no memory.
const USUAL_MEMORY_MB: u64 = 1024;
const OPPORTUNISTIC: i32 = 2;
/// A reply's id is its cursor, wrapped to lie from 1 to this. 0 is what a master sends after it registers.
const IDS: u64 = i32::MAX as u64;

pub(super) fn reply_id(cursor: Cursor) -> i32 {
    (cursor.0 % IDS + 1) as i32
}

/// The latest cursor with this id. For an id that was never given out, it is one that the state refuses.
pub(super) fn cursor_of(id: i32, attempt: &Attempt) -> Cursor {
    let end = attempt.outbox.end().0;
    match u64::try_from(id) {
        Ok(0) => attempt.registered_at,
        Ok(id) => {
            let behind = (end % IDS + IDS - (id - 1)) % IDS;
            Cursor(end.checked_sub(behind).filter(|_| behind < IDS / 2).unwrap_or(u64::MAX))
        }
        Err(_) => Cursor(u64::MAX),
    }
}

/// The state rounds it, if the queues say so.
pub(super) fn size(asked: &pb::Size) -> Result<Resources, Exception> {
    let mut size = Resources::try_from(asked).map_err(|cause| Class::InvalidResource.with(cause))?;
    if size.memory_mb == 0 {
        size.memory_mb = USUAL_MEMORY_MB;
    }
    size.validate().map_err(|cause| Class::InvalidResource.with(cause)).map(|()| size)
}

pub(super) fn partition(label: &str) -> Result<Option<Partition>, Exception> {
    let label = Some(label.trim()).filter(|label| !label.is_empty());
    label.map(str::parse).transpose().map_err(|cause| Class::InvalidLabel.with(cause))
}

/// The nodes that a master means by a host: the one of that name, and all whose address is there. A host that has not
/// joined stands for itself.
fn nodes_at(cluster: &Cluster, host: &str) -> Vec<NodeName> {
    let there = cluster.index().hosts.get(host).into_iter().flatten();
    let mut names = Vec::from_iter(there.filter_map(|&id| Some(cluster.node(id)?.spec.name.clone())));
    if let Ok(name) = host.parse()
        && !names.contains(&name)
        && (names.is_empty() || cluster.node_named(&name).is_some())
    {
        names.push(name);
    }
    names
}

fn blacklisted(cluster: &Cluster, places: &[String]) -> Vec<NodeName> {
    let (racks, hosts): (BTreeSet<_>, BTreeSet<_>) =
        places.iter().map(String::as_str).partition(|it| it.starts_with('/'));
    let nodes = cluster.facts().nodes.iter().take_while(|_| !racks.is_empty()).map(|node| &node.spec);
    let in_racks = nodes.filter(|node| racks.contains(node.rack.as_str())).map(|node| node.name.clone());
    in_racks.chain(hosts.into_iter().flat_map(|host| nodes_at(cluster, host))).collect()
}

/// A stock NodeManager whose port is not fixed has a new name at each start, and leaves its old one behind.
fn is_left_behind(cluster: &Cluster, name: &NodeName) -> bool {
    cluster.node_named(name).is_some_and(|(_, node)| node.spec.stock.is_some() && node.is_lost)
}

fn check_count(items: usize) -> Result<(), Exception> {
    match items <= CHANGE_ITEMS {
        true => Ok(()),
        false => Err(Class::Yarn
            .with(format_args!("a call is over the limit of {CHANGE_ITEMS} asks, releases, updates and nodes"))),
    }
}

pub(super) fn check_execution(kind: Option<pb::ask::Execution>) -> Result<(), Exception> {
    match kind.is_some_and(|it| it.kind == OPPORTUNISTIC && it.is_enforced) {
        true => Err(not_supported("insisting on opportunistic containers")),
        false => Ok(()),
    }
}

fn asks(cluster: &Cluster, application: &Application, rows: &[pb::Ask]) -> Result<Vec<Ask>, Exception> {
    // Only a total carries a label, and it holds for the total's other rows.
    let labels = rows.iter().filter(|row| row.place == ANY);
    let labels = BTreeMap::from_iter(labels.map(|row| ((row.priority.value, row.request_id), row.label.as_deref())));
    let mut asks = Vec::with_capacity(rows.len());
    for row in rows {
        check_execution(row.execution)?;
        let (priority, request_id) = (row.priority.value, row.request_id);
        let label = if row.place == ANY {
            row.label.as_deref()
        } else {
            labels.get(&(priority, request_id)).copied().flatten()
        };
        let partition = label.map_or_else(|| Ok(application.submission.default_partition.clone()), partition)?;
        let key = AskKey { priority, request_id, shape: Shape { size: size(&row.size)?, partition }, terms: None };
        let places = match row.place.as_str() {
            ANY => vec![Place::Any],
            rack if rack.starts_with('/') => rack.parse().into_iter().map(Place::Rack).collect(),
            host => {
                nodes_at(cluster, host).into_iter().filter(|it| !is_left_behind(cluster, it)).map(Place::Node).collect()
            }
        };
        let (count, relax_locality) = (row.count.max(0) as u32, row.relax_locality);
        asks.extend(places.into_iter().map(|place| Ask { key: key.clone(), place, count, relax_locality }));
        check_count(asks.len())?;
    }
    Ok(asks)
}

/// `None` if the request changes nothing.
pub(super) fn change(
    cluster: &Cluster,
    application: &Application,
    request: &pb::AllocateRequest,
    cursor: Cursor,
) -> Result<Option<Change>, Exception> {
    let pb::AllocateRequest { asks: rows, releases, updates, blacklist, .. } = request;
    check_count(rows.len() + releases.len() + updates.len() + blacklist.additions.len() + blacklist.removals.len())?;
    check_count(request.constrained_asks.len())?;
    if request.blacklist.additions.iter().any(|place| place == ANY) {
        return Err(Class::InvalidBlacklist.with("a blacklist cannot hold every node"));
    }
    let change = Change {
        sequence: 0,
        asks: asks(cluster, application, rows)?
            .into_iter()
            .chain(super::constraints::asks(application, &request.constrained_asks)?)
            .collect(),
        releases: request.releases.iter().map(|&id| id.into()).collect(),
        blacklist_additions: blacklisted(cluster, &request.blacklist.additions),
        blacklist_removals: blacklisted(cluster, &request.blacklist.removals),
        checkpoint: None,
    };
    let changes = change != Change::default() || !request.updates.is_empty();
    Ok(changes.then_some(Change { sequence: cursor.0.saturating_add(1), ..change }))
}

/// `None` for a change of a container's kind, since there is only one kind.
pub(super) fn resize(update: &pb::Update) -> Option<Resize> {
    let grows = match update.kind() {
        pb::UpdateKind::Grow => true,
        pb::UpdateKind::Shrink => false,
        pb::UpdateKind::Promote | pb::UpdateKind::Demote => return None,
    };
    // What is not a size is refused as one that is out of range.
    let size = update.size.as_ref().and_then(|it| size(it).ok()).unwrap_or_default();
    Some(Resize { container: update.container.into(), version: update.version as u32, size, grows })
}

#[cfg(test)]
mod tests {
    use hawser_model::{Submission, UnixMs};
    use hawser_state::command::Submit;
    use hawser_state::{Event, Facts};

    use super::*;

    #[test]
    fn ids_wrap_within_31_bits_and_one_that_was_never_given_is_no_cursor() {
        let mut cluster = Cluster::new(Facts::new(Default::default(), Default::default()));
        let (user, queue) = ("a".parse().unwrap(), "root.default".parse().unwrap());
        let submit = Submit { user, submission: Submission::default().into(), queue, parent: None };
        cluster.apply(UnixMs(0), submit.into(), &mut Vec::new()).unwrap();
        let mut attempt = cluster.facts().applications.values().next().unwrap().attempt.clone();
        attempt.outbox.events.extend([Event::Amended, Event::Amended, Event::Amended]);
        for start in [0, IDS - 2, IDS * 5] {
            attempt.outbox.start = Cursor(start);
            for cursor in (start..=start + 3).map(Cursor) {
                assert!(reply_id(cursor) > 0);
                assert_eq!(cursor_of(reply_id(cursor), &attempt), cursor);
            }
            assert_eq!([reply_id(Cursor(start + 4)), -1].map(|id| cursor_of(id, &attempt)), [Cursor(u64::MAX); 2]);
        }
    }
}
