//! Our own queue file.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::Path;

use hawser_model::{QueuePath, QueueSpec, QueueTree, Resources, Rule, Scheduling, Settings};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::capacity_checks::{LEEWAY, percent_sum};
use crate::ConfigError;
use crate::file::canonical;
use crate::source::{Lines, Origin};

struct Source<'a> {
    path: &'a Path,
    lines: Lines,
}

impl Source<'_> {
    fn at<T>(&self, part: &Spanned<T>) -> Origin {
        Origin::line(self.path, self.lines.at(part.span().start))
    }

    fn text(&self, key: &str, value: &Spanned<DeValue<'_>>) -> Result<String, ConfigError> {
        Ok(match value.get_ref() {
            DeValue::String(text) => text.to_string(),
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Array(items) => {
                items.iter().map(|it| self.text(key, it)).collect::<Result<Vec<_>, _>>()?.join(",")
            }
            other => return Err(self.at(value).error(format!("`{key}` cannot be this {}", other.type_str()))),
        })
    }

    fn set(&self, settings: &mut impl Settings, key: &str, value: &Spanned<DeValue<'_>>) -> Result<(), ConfigError> {
        let key =
            key.split_once('.').map_or_else(|| canonical(key), |(key, name)| format!("{}.{name}", canonical(key)));
        match value.get_ref() {
            DeValue::Table(inner) => {
                inner.iter().try_for_each(|(name, it)| self.set(settings, &format!("{key}.{}", name.get_ref()), it))
            }
            _ => settings.set(&key, &self.text(&key, value)?).map_err(|cause| self.at(value).error(cause)),
        }
    }

    fn tables<T: Settings>(&self, key: &str, value: &Spanned<DeValue<'_>>) -> Result<Vec<(T, Origin)>, ConfigError> {
        let misplaced = || self.at(value).error(format!("write each `{key}` as a [[{key}]] table"));
        let table = |table: &Spanned<DeValue<'_>>| {
            let (mut settings, entries) = (T::default(), table.get_ref().as_table().ok_or_else(misplaced)?);
            let keys = BTreeSet::from_iter(entries.keys().map(|it| canonical(it.get_ref())));
            if keys.len() < entries.len() || (key != "rule" && !keys.contains("name")) {
                return Err(self.at(table).error(format!("this {key} has no name, or has a key twice")));
            }
            entries.iter().try_for_each(|(key, value)| self.set(&mut settings, key.get_ref(), value))?;
            Ok((settings, self.at(table)))
        };
        value.get_ref().as_array().ok_or_else(misplaced)?.iter().map(table).collect()
    }
}

pub(super) fn read(text: &str, path: &Path) -> Result<QueueTree, ConfigError> {
    read_part(text, path, None)
}

/// Reads the whole file, or only the table of that name. If there is none, the tree is the usual one.
pub(crate) fn read_part(text: &str, path: &Path, table: Option<&str>) -> Result<QueueTree, ConfigError> {
    let source = Source { path, lines: Lines::of(text) };
    let whole = DeTable::parse(text).map_err(|cause| {
        Origin::line(path, source.lines.at(cause.span().map_or(0, |it| it.start))).error(cause.message())
    })?;
    let mut scheduling = Scheduling::default();
    let (mut queues, mut rules) = (Vec::<(QueueSpec, Origin)>::new(), Vec::<(Rule, Origin)>::new());
    let part = table.map_or(Some(whole.get_ref()), |name| {
        whole.get_ref().iter().find(|(key, _)| canonical(key.get_ref()) == name)?.1.get_ref().as_table()
    });
    for (key, value) in part.into_iter().flatten() {
        match &*canonical(key.get_ref()) {
            "queue" => queues.extend(source.tables("queue", value)?),
            "rule" => rules.extend(source.tables("rule", value)?),
            _ => source.set(&mut scheduling, key.get_ref(), value)?,
        }
    }
    rules.iter().try_for_each(|(rule, origin)| rule.validate().map_err(|it| origin.error(it)))?;
    let (queues, templates, origins) = arrange(queues)?;
    let tree = match queues.len() + templates.len() {
        0 => QueueTree::with_one_leaf(scheduling.clone(), QueueSpec::default()).map(|it| it.queues().to_vec()),
        _ => Ok(queues),
    };
    let tree = tree
        .and_then(|queues| QueueTree::new(scheduling, queues, templates, rules.into_iter().map(|it| it.0).collect()));
    // The tree's messages name the queue that they are about.
    let about = |cause: &str| cause.split([' ', ',']).find_map(|word| origins.get(word)).cloned();
    let error = |cause: String| about(&cause).unwrap_or_else(|| Origin::file(path)).error(cause);
    let tree = tree.map_err(|it| error(it.0))?;
    for ((id, parent), resource) in tree.iter().flat_map(|it| [(it, Resources::MEMORY), (it, Resources::VCORES)]) {
        let sum = percent_sum(tree.children(id).iter().map(|&it| &tree.spec(it).guarantee), resource);
        if sum > 100.0 + LEEWAY {
            return Err(error(format!("the queues of {} have guarantees that add up to {sum}, over 100", parent.path)));
        }
    }
    Ok(tree)
}

type Arranged = (Vec<QueueSpec>, Vec<QueueSpec>, BTreeMap<String, Origin>);

/// Gives the queues, each after its parents, which need not be written; the templates; and where each stands.
fn arrange(mut written: Vec<(QueueSpec, Origin)>) -> Result<Arranged, ConfigError> {
    let (mut by_path, mut origins) = (BTreeMap::new(), BTreeMap::new());
    for (queue, origin) in &mut written {
        if queue.path.parts().next() != Some(QueuePath::ROOT) {
            queue.path = QueuePath::root().child(queue.path.as_str()).map_err(|it| origin.error(it))?;
        }
        queue.is_parent |= queue.path == QueuePath::root();
        origins.insert(queue.path.to_string(), origin.clone());
        if !is_template(&queue.path) && by_path.insert(queue.path.clone(), queue.clone()).is_some() {
            return Err(origin.error(format!("there are two queues named {}", queue.path)));
        }
    }
    let lineage =
        |queue: &QueueSpec| Vec::from_iter(std::iter::successors(Some(queue.path.clone()), QueuePath::parent));
    let parents = BTreeSet::from_iter(written.iter().flat_map(|(it, _)| lineage(it).split_off(1)));
    let (mut queues, mut seen) = (Vec::new(), BTreeSet::new());
    for path in written.iter().flat_map(|(it, _)| lineage(it).into_iter().rev()) {
        if !is_template(&path) && seen.insert(path.clone()) {
            let queue = by_path.remove(&path).unwrap_or_else(|| QueueSpec::parent(path));
            queues.push(QueueSpec {
                is_parent: queue.is_parent || parents.contains(&queue.path),
                is_created: false,
                ..queue
            });
        }
    }
    Ok((queues, written.into_iter().map(|it| it.0).filter(|it| is_template(&it.path)).collect(), origins))
}

fn is_template(path: &QueuePath) -> bool {
    path.parts().any(|part| part == "*" || part == "**")
}

/// A file that reads back as the same tree, less its created queues.
pub fn to_toml(tree: &QueueTree) -> String {
    let mut text = String::new();
    let mut write = |heading: &str, entries: Vec<(String, String)>| {
        text += if text.is_empty() { heading.trim_start() } else { heading };
        for (key, value) in entries {
            let key =
                key.split_once('.').map_or(key.clone(), |(key, name)| format!("{key}.{}", toml::Value::from(name)));
            let is_bare = value.parse::<bool>().is_ok()
                || value.parse::<f64>().is_ok_and(|it| it.is_finite() && it.to_string() == value);
            let _ = writeln!(text, "{key} = {}", if is_bare { value } else { toml::Value::from(value).to_string() });
        }
    };
    write("", tree.scheduling.unusual_entries());
    let declared = tree.iter().filter(|(_, it)| !it.is_created);
    let declared = declared.map(|(id, it)| (it, tree.children(id).iter().any(|it| !tree.spec(*it).is_created)));
    for (queue, has_children) in declared.chain(tree.templates().iter().map(|it| (it, false))) {
        let mut entries = queue.unusual_entries();
        let is_plain = |(key, value): &(String, String)| {
            key == "name" || (key == "parent" && has_children) || (key == "order" && value == "fifo")
        };
        entries.retain(|entry| !is_plain(entry));
        entries.insert(0, ("name".into(), queue.path.to_string()));
        write("\n[[queue]]\n", entries);
    }
    tree.rules().iter().for_each(|rule| write("\n[[rule]]\n", rule.unusual_entries()));
    text
}
