//! The rules that choose an application's queue. The first that gives one holds.

use std::fmt;
use std::str::FromStr;

use super::settings::{choices, settings};
use crate::{Invalid, require};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub who: Who,
    pub action: Action,
    /// A queue's name, any part of which may be one of [`Rule::VARIABLES`].
    pub queue: String,
    pub create: Create,
    pub otherwise: Otherwise,
}

settings!(Rule { "if" => who, "action" => action, "queue" => queue, "create" => create, "otherwise" => otherwise });

impl Default for Rule {
    fn default() -> Self {
        let (who, action) = (Who::Anyone, Action::Place);
        Self { who, action, queue: String::new(), create: Create::Parents, otherwise: Otherwise::Skip }
    }
}

impl Rule {
    pub const VARIABLES: [&str; 7] =
        ["%specified", "%default", "%user", "%application", "%primary_group", "%secondary_group", "%existing_group"];

    pub fn to(queue: impl Into<String>, otherwise: Otherwise) -> Self {
        Self { queue: queue.into(), otherwise, ..Self::default() }
    }

    pub(super) fn needs_groups(&self) -> bool {
        matches!(self.who, Who::Group(_)) || self.queue.contains("_group")
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        for part in self.queue.split('.').filter(|_| self.action != Action::Reject) {
            require!(!part.is_empty(), "a rule needs a queue, and {:?} is not one", self.queue);
            let is_known = !part.contains('%') || Self::VARIABLES.contains(&part);
            require!(is_known, "{part} is not one of {}", Self::VARIABLES.join(", "));
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Who {
    Anyone,
    User(String),
    Group(String),
    /// By its name.
    Application(String),
}

impl FromStr for Who {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (kind, name) = text.split_once(' ').map_or((text, ""), |(kind, name)| (kind, name.trim()));
        match (&*kind.to_ascii_lowercase(), name.is_empty()) {
            ("anyone", true) => Ok(Self::Anyone),
            ("user", false) => Ok(Self::User(name.into())),
            ("group", false) => Ok(Self::Group(name.into())),
            ("application", false) => Ok(Self::Application(name.into())),
            _ => Err(Invalid(format!("{text:?} is not anyone, user NAME, group NAME or application NAME"))),
        }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Anyone => f.write_str("anyone"),
            Self::User(name) => write!(f, "user {name}"),
            Self::Group(name) => write!(f, "group {name}"),
            Self::Application(name) => write!(f, "application {name}"),
        }
    }
}

choices! {
    Action {
        Place = "place",
        Reject = "reject",
        /// Changes what `%default` stands for in the rules that follow.
        SetDefault = "set-default",
    }
}

choices! {
    /// What a rule may have created, where a template allows that.
    Create { Nothing = "nothing", Leaf = "leaf", Parents = "parents" }
}

choices! {
    /// What happens when a rule's queue cannot take applications.
    Otherwise {
        Skip = "skip",
        /// And reject, if it is there and is a parent.
        SkipIfAbsent = "skip-if-absent",
        Default = "default",
        Reject = "reject",
    }
}
