//! What an ask may demand beyond a size and a place.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use crate::limits::{CONSTRAINTS, GANG_CONTAINERS, NAME_BYTES, TAGS, check_length};
use crate::{Invalid, NodeSpec, require};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    pub gang: Option<Gang>,
    /// By which constraints know these containers.
    pub tags: BTreeSet<String>,
    /// All must hold when a container is placed.
    pub constraints: Vec<Constraint>,
    /// From its grant. It is stopped then, and in return may use room that is kept for a later time.
    pub time_limit: Option<Duration>,
}

/// The asks of one attempt that have the same are granted in one step, or not at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Gang {
    /// The master's own number for it.
    pub id: u64,
    /// The fewest containers that are of use, counted in the order of their keys. What is not granted with them is dropped.
    pub minimum: Option<u32>,
    /// After this its asks are dropped.
    pub timeout: Option<Duration>,
}

crate::words! {
    /// What a constraint counts within.
    Scope { Node = "node", Rack = "rack" }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Constraint {
    Together(Together),
    Count(TagCount),
    Attribute(AttributeTest),
}

/// Where the application already has a container with the tag; or if it has none, anywhere.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Together {
    pub scope: Scope,
    pub tag: String,
}

/// Where there are already from `least` to `most` containers with the tag.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TagCount {
    pub scope: Scope,
    pub tag: String,
    /// Whether those of other applications count too.
    pub of_anyone: bool,
    pub least: u32,
    pub most: Option<u32>,
}

/// On a node whose attribute has one of the values; or with no values, that has the attribute at all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttributeTest {
    pub name: String,
    pub values: BTreeSet<String>,
    /// On any other node.
    pub is_negated: bool,
}

impl AttributeTest {
    pub fn holds_for(&self, node: &NodeSpec) -> bool {
        let has = node.attributes.get(&self.name).is_some_and(|it| self.values.is_empty() || self.values.contains(it));
        has != self.is_negated
    }
}

impl Constraint {
    pub fn together(scope: Scope, tag: &str) -> Self {
        Self::Together(Together { scope, tag: tag.into() })
    }

    /// For containers that have the tag themselves: no more than `most` of the application's to a node or a rack.
    pub fn at_most(most: std::num::NonZeroU32, scope: Scope, tag: &str) -> Self {
        Self::Count(TagCount { scope, tag: tag.into(), of_anyone: false, least: 0, most: Some(most.get() - 1) })
    }

    /// Where a container of any application has the tag.
    pub fn near(scope: Scope, tag: &str) -> Self {
        Self::Count(TagCount { scope, tag: tag.into(), of_anyone: true, least: 1, most: None })
    }

    /// Where none has.
    pub fn away_from(scope: Scope, tag: &str) -> Self {
        Self::Count(TagCount { scope, tag: tag.into(), of_anyone: true, least: 0, most: Some(0) })
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Together(Together { scope, tag }) => write!(f, "all of {tag:?} to one {scope}"),
            Self::Count(TagCount { scope, tag, least, most, .. }) => match (least, most) {
                (0, Some(0)) => write!(f, "a {scope} with no {tag:?}"),
                (0, Some(most)) => write!(f, "a {scope} with at most {most} of {tag:?}"),
                (_, Some(most)) => write!(f, "a {scope} with {least} to {most} of {tag:?}"),
                (_, None) => write!(f, "a {scope} with at least {least} of {tag:?}"),
            },
            Self::Attribute(AttributeTest { name, values, is_negated }) => {
                write!(f, "a node {} {name}", if *is_negated { "without" } else { "with" })?;
                values.iter().enumerate().try_for_each(|(at, it)| write!(f, "{}{it}", if at == 0 { '=' } else { ',' }))
            }
        }
    }
}

pub(crate) fn check_word(what: &str, word: &str) -> Result<(), Invalid> {
    check_length(what, word.len(), NAME_BYTES)?;
    require!(!word.is_empty() && !word.contains(char::is_control), "{word:?} cannot be {what}");
    Ok(())
}

impl Terms {
    pub fn validate(&self) -> Result<(), Invalid> {
        require!(self.tags.len() <= TAGS + 1, "an ask has at most {} tags", TAGS + 1);
        self.tags.iter().try_for_each(|tag| check_word("a tag", tag))?;
        require!(self.time_limit.is_none_or(|it| it.as_secs() > 0), "a time limit is at least a second");
        let is_minimum_sound = |it: u32| (1..=GANG_CONTAINERS).contains(&it);
        require!(
            self.gang.and_then(|gang| gang.minimum).is_none_or(is_minimum_sound),
            "a gang's minimum is from 1 to {GANG_CONTAINERS}"
        );
        require!(self.constraints.len() <= CONSTRAINTS, "an ask has at most {CONSTRAINTS} constraints");
        for constraint in &self.constraints {
            match constraint {
                Constraint::Together(Together { tag, .. }) => check_word("a tag", tag)?,
                Constraint::Count(TagCount { tag, least, most, .. }) => {
                    check_word("a tag", tag)?;
                    require!(most.is_none_or(|most| *least <= most), "nothing can be {constraint}");
                }
                Constraint::Attribute(AttributeTest { name, values, .. }) => {
                    require!(values.len() <= TAGS, "a constraint has at most {TAGS} values");
                    values.iter().chain([name]).try_for_each(|word| check_word("an attribute", word))?;
                }
            }
        }
        Ok(())
    }
}
