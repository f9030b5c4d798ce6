//! Hadoop's scheduling requests and placement constraints, as asks with terms.

use std::collections::{BTreeMap, BTreeSet};

use hawser_hadoop_wire::pb::constraint::{Composite, Simple, composite, simple};
use hawser_hadoop_wire::{Class, Exception, pb};
use hawser_model::{Ask, AskKey, AttributeTest, Constraint, Partition, Place, Scope, Shape, TagCount, Terms};
use hawser_state::Application;
use prost::Message;

use super::asks::{check_execution, partition, size};
use crate::not_supported;

/// The attribute that stands for a node's label.
const LABEL: &str = "yarn_node_partition/";
/// They say who set an attribute. Ours all come from the node.
const ATTRIBUTE_PREFIXES: [&str; 2] = ["nm.yarn.io/", "rm.yarn.io/"];

#[derive(Default)]
struct Read {
    constraints: Vec<Constraint>,
    label: Option<Option<Partition>>,
}

impl Read {
    fn add(&mut self, constraint: &pb::Constraint, own_tags: &[String]) -> Result<(), Exception> {
        if let Some(Composite { kind, parts }) = &constraint.composite {
            if *kind != i32::from(composite::Kind::All) {
                return Err(not_supported("a choice between placement constraints"));
            }
            parts.iter().try_for_each(|part| self.add(part, own_tags))?;
        }
        constraint
            .simple
            .iter()
            .try_for_each(|it| it.targets.iter().try_for_each(|target| self.add_one(it, target, own_tags)))
    }

    fn add_one(&mut self, simple: &Simple, target: &simple::Target, own_tags: &[String]) -> Result<(), Exception> {
        let scope = match &*simple.scope.to_lowercase() {
            "node" => Scope::Node,
            "rack" => Scope::Rack,
            other => return Err(not_supported(format_args!("the scope {other:?}"))),
        };
        let (tags, of_anyone) = match (target.kind(), &*target.key) {
            (simple::target::Kind::Attribute, LABEL) if target.values.len() <= 1 => {
                self.label = Some(partition(target.values.first().map_or("", String::as_str))?);
                return Ok(());
            }
            (simple::target::Kind::Attribute, key) if key != LABEL && scope == Scope::Node => {
                let name = ATTRIBUTE_PREFIXES.iter().find_map(|it| key.strip_prefix(it)).unwrap_or(key).into();
                let values = target.values.iter().filter(|it| !it.is_empty()).cloned().collect();
                let is_negated = simple.test() == simple::Test::Differs;
                self.constraints.push(Constraint::Attribute(AttributeTest { name, values, is_negated }));
                return Ok(());
            }
            (simple::target::Kind::Attribute, _) => {
                return Err(not_supported("several labels, or an attribute of a rack,"));
            }
            (simple::target::Kind::Own, _) => (own_tags, false),
            (simple::target::Kind::Tag, "" | "self") => (&target.values[..], false),
            (simple::target::Kind::Tag, "all") => (&target.values[..], true),
            (simple::target::Kind::Tag, other) => {
                return Err(not_supported(format_args!("the namespace {other:?} of tags")));
            }
        };
        let (least, most) = (simple.least.max(0) as u32, (simple.most < i32::MAX).then_some(simple.most.max(0) as u32));
        let count = |tag: &String| Constraint::Count(TagCount { scope, tag: tag.clone(), of_anyone, least, most });
        self.constraints.extend(tags.iter().map(count));
        Ok(())
    }
}

/// The constraints that a master registers with, as its application's checkpoint, for which it has no other use.
pub(super) fn to_keep(rules: Vec<pb::TagRule>) -> Result<Vec<u8>, Exception> {
    rules.iter().try_for_each(|rule| Read::default().add(&rule.constraint, &rule.tags))?;
    Ok(pb::TagRules { rules }.encode_to_vec())
}

/// Like requests in one call add up, and replace what was asked before.
pub(super) fn asks(application: &Application, requests: &[pb::ConstrainedAsk]) -> Result<Vec<Ask>, Exception> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let rules = pb::TagRules::decode(&*application.checkpoint).map_err(|cause| Class::Yarn.with(cause))?.rules;
    let mut counts: BTreeMap<AskKey, u32> = BTreeMap::new();
    for request in requests {
        check_execution(request.execution)?;
        let (tags, mut read) = (BTreeSet::from_iter(request.tags.iter().cloned()), Read::default());
        let registered =
            rules.iter().filter(|rule| !rule.tags.is_empty() && rule.tags.iter().all(|it| tags.contains(it)));
        for constraint in request.constraint.iter().chain(registered.map(|rule| &rule.constraint)) {
            read.add(constraint, &request.tags)?;
        }
        let partition = read.label.unwrap_or_else(|| application.submission.default_partition.clone());
        let key = AskKey::new(request.request_id, Shape { size: size(&request.sizing.size)?, partition });
        let key = AskKey { priority: request.priority.value, ..key }.on(Terms {
            tags,
            constraints: read.constraints,
            ..Terms::default()
        });
        let count = counts.entry(key).or_default();
        *count = count.saturating_add(request.sizing.count.max(0) as u32);
    }
    Ok(counts.into_iter().map(|(key, count)| Ask { key, place: Place::Any, count, relax_locality: true }).collect())
}
