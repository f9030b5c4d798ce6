//! The options of `hawser run` that say where its tasks may go, and for how long.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use clap::Args;
use hawser_model::{AttributeTest, Constraint, Gang, Scope, Terms};

/// What constraints know a job's own tasks by.
const TASK: &str = "task";

#[derive(Args)]
#[command(next_help_heading = "Placement")]
pub struct Options {
    /// Start all the tasks at once, and tell each of the others. If one fails, all run again
    #[arg(long)]
    gang: bool,
    /// Start with as many as fit, if that is at least this many
    #[arg(long, value_name = "N", requires = "gang")]
    min_count: Option<u32>,
    /// Fail if the gang has not been granted in this time
    #[arg(long, value_name = "DURATION", requires = "gang", value_parser = humantime::parse_duration)]
    gang_timeout: Option<Duration>,
    /// Stop a task after this long. In return, it may use room that is reserved for later
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    /// Put all the tasks on one node, or in one rack
    #[arg(long, value_name = "node|rack", value_parser = scope)]
    together: Option<Scope>,
    /// Run no more tasks than this on a node at a time
    #[arg(long, value_name = "N")]
    max_per_node: Option<NonZeroU32>,
    /// The same for a rack
    #[arg(long, value_name = "N")]
    max_per_rack: Option<NonZeroU32>,
    /// Run only on a node that has a container with this tag. Write rack:TAG for its rack
    #[arg(long, value_name = "TAG", value_parser = scoped_tag)]
    near: Vec<(Scope, String)>,
    /// Run only on a node, or with rack:TAG in a rack, that has none
    #[arg(long, value_name = "TAG", value_parser = scoped_tag)]
    avoid: Vec<(Scope, String)>,
    /// Run only on nodes with this attribute: NAME, NAME=A,B or NAME!=A,B
    #[arg(long = "attribute", value_name = "TEST", value_parser = attribute)]
    attributes: Vec<AttributeTest>,
}

fn scope(text: &str) -> Result<Scope, &'static str> {
    [Scope::Node, Scope::Rack]
        .into_iter()
        .find(|it| text.eq_ignore_ascii_case(&it.to_string()))
        .ok_or("expected node or rack")
}

fn scoped_tag(text: &str) -> Result<(Scope, String), &'static str> {
    let scoped = text.split_once(':').and_then(|(within, tag)| Some((scope(within).ok()?, tag.into())));
    Ok(scoped.unwrap_or((Scope::Node, text.into())))
}

fn attribute(text: &str) -> Result<AttributeTest, &'static str> {
    let (name, values) = text.split_once('=').map_or((text, None), |(name, values)| (name, Some(values)));
    if values.is_some_and(|it| it.starts_with('=')) {
        return Err("expected NAME=VALUE, with one =");
    }
    let values = values.into_iter().flat_map(|it| it.split(',')).map(|it| it.trim().to_owned()).collect();
    Ok(AttributeTest { name: name.trim_end_matches('!').trim().into(), values, is_negated: name.ends_with('!') })
}

impl Options {
    /// The tasks have their application's `tags`.
    pub fn terms(&self, tags: &[String]) -> Terms {
        let most = [(self.max_per_node, Scope::Node), (self.max_per_rack, Scope::Rack)];
        let most = most.into_iter().filter_map(|(most, scope)| Some(Constraint::at_most(most?, scope, TASK)));
        let mut constraints = Vec::from_iter(most.chain(self.together.map(|scope| Constraint::together(scope, TASK))));
        let tags = BTreeSet::from_iter(tags.iter().cloned().chain((!constraints.is_empty()).then(|| TASK.into())));
        constraints.extend(self.near.iter().map(|(scope, tag)| Constraint::near(*scope, tag)));
        constraints.extend(self.avoid.iter().map(|(scope, tag)| Constraint::away_from(*scope, tag)));
        constraints.extend(self.attributes.iter().cloned().map(Constraint::Attribute));
        let gang = self.gang.then_some(Gang { id: 0, minimum: self.min_count, timeout: self.gang_timeout });
        Terms { gang, tags, constraints, time_limit: self.time_limit }
    }
}
