//! Hadoop's properties, read as Hadoop reads them, and remembering which have been looked at.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use hawser_model::{Acl, Factor, Invalid, Names, require};

use crate::ConfigError;
use crate::source::Origin;
use crate::xml::Element;

/// Hadoop's own limit.
const SUBSTITUTIONS: usize = 20;
const VALUE_BYTES: usize = 4 << 20;
const OVERRIDDEN: &str = "another value of the same key holds";

struct Property {
    value: String,
    origin: Origin,
    is_final: bool,
    /// A site's file is mostly about other things, which are not worth a mention.
    is_ours: bool,
    is_used: Cell<bool>,
}

#[derive(Default)]
pub(crate) struct Properties {
    all: BTreeMap<String, Property>,
    /// Those that Hadoop itself passes over, and why.
    pub void: Vec<(String, Origin, &'static str)>,
    /// If so, what it does not set has Hadoop's default. Otherwise that is not known.
    pub is_whole_site: bool,
}

/// A property, with its variables replaced.
pub(crate) struct Value {
    pub key: String,
    /// Untrimmed, since a space means something in an ACL.
    pub text: String,
    pub origin: Origin,
}

impl Value {
    pub fn error(&self, cause: impl std::fmt::Display) -> ConfigError {
        self.origin.error(format!("{}: {cause}", self.key))
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Result<T, ConfigError> {
        parse(self.text.trim()).map_err(|cause| self.error(cause))
    }
}

impl Properties {
    pub fn add(&mut self, root: &Element, is_ours: fn(&str) -> bool) -> Result<(), ConfigError> {
        if root.name != "configuration" {
            return Err(root.origin.error(format!("it begins with <{}>, not <configuration>", root.name)));
        }
        for element in &root.children {
            let part = |name| element.child(name).map(|it| it.text.as_str()).or(element.attribute(name));
            match (&*element.name, part("name").map(str::trim), part("value").filter(|it| !it.is_empty())) {
                ("configuration", ..) => self.add(element, is_ours)?,
                ("property", Some(key), Some(value)) if self.all.get(key).is_none_or(|it| !it.is_final) => {
                    let is_final = part("final").is_some_and(is_true);
                    let (value, origin, is_used) = (value.into(), element.origin.clone(), Cell::new(false));
                    self.insert(key, Property { value, origin, is_final, is_ours: is_ours(key), is_used });
                }
                ("property", Some(key), value) => {
                    let why = if value.is_none() { "it has no value" } else { OVERRIDDEN };
                    self.void.push((key.into(), element.origin.clone(), why));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.set_from(Origin("setting".into()), key, value);
    }

    pub fn set_from(&mut self, origin: Origin, key: &str, value: &str) {
        let (value, is_used) = (value.into(), Cell::new(false));
        self.insert(key.trim(), Property { value, origin, is_final: true, is_ours: true, is_used });
    }

    fn insert(&mut self, key: &str, property: Property) {
        let earlier = self.all.insert(key.into(), property);
        self.void.extend(earlier.map(|it| (key.into(), it.origin, OVERRIDDEN)));
    }

    pub fn has(&self, key: &str) -> bool {
        self.all.contains_key(key)
    }

    fn raw(&self, key: &str) -> Option<&Property> {
        self.all.get(key).inspect(|it| it.is_used.set(true))
    }

    pub fn get(&self, key: &str) -> Result<Option<Value>, ConfigError> {
        let Some(property) = self.raw(key) else { return Ok(None) };
        let mut value = Value { key: key.into(), text: property.value.clone(), origin: property.origin.clone() };
        for done in 0.. {
            let Some((range, replacement)) = self.first_variable(&value.text) else { break };
            value.text.replace_range(range, &replacement);
            if done == SUBSTITUTIONS || value.text.len() > VALUE_BYTES {
                return Err(value.error("its variables go round in a circle, or are too many"));
            }
        }
        if value.text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(value.error("it is not UTF-8; save the file as that"));
        }
        Ok(Some(value))
    }

    /// As in Hadoop, the innermost comes first, and one that has no value stays as it is written.
    fn first_variable(&self, text: &str) -> Option<(std::ops::Range<usize>, String)> {
        let (start, end) = text.match_indices("${").find_map(|(start, _)| {
            let end = start + 2 + text[start + 2..].find(['}', '$', ' '])?;
            text[end..].starts_with('}').then_some((start, end))
        })?;
        let name = &text[start + 2..end];
        let replacement = match name.strip_prefix("env.") {
            None => self.raw(name)?.value.clone(),
            Some(name) => match (name.split_once(":-"), name.split_once('-')) {
                (Some((name, usual)), _) => {
                    std::env::var(name).ok().filter(|it| !it.is_empty()).unwrap_or(usual.into())
                }
                (_, Some((name, usual))) => std::env::var(name).unwrap_or(usual.into()),
                _ => std::env::var(name).ok()?,
            },
        };
        Some((start..end + 1, replacement))
    }

    /// `None` if it is not set, or is blank.
    pub fn parse<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, ConfigError> {
        self.get(key)?.filter(|it| !it.text.trim().is_empty()).map(|it| it.parse(parse)).transpose()
    }

    /// Hadoop goes by its default if the value is neither true nor false. Such a key counts as not acted on.
    pub fn flag(&self, key: &str) -> Result<Option<bool>, ConfigError> {
        let flag = self.parse(key, |text| Ok(text.to_ascii_lowercase().parse().ok()))?;
        if flag == Some(None) {
            self.all[key].is_used.set(false);
        }
        Ok(flag.flatten())
    }

    /// The rest of each key that begins so.
    pub fn beneath<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a str> {
        self.all.range(start.to_owned()..).map_while(move |(key, _)| key.strip_prefix(start))
    }

    /// Each key, where it stands, and whether it has been looked at.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &Origin, bool)> {
        self.all.iter().map(|(key, it)| (key.as_str(), &it.origin, it.is_used.get()))
    }

    pub fn ignored(&self) -> impl Iterator<Item = String> {
        let unused = self.all.iter().filter(|(_, it)| it.is_ours && !it.is_used.get());
        unused.map(|(key, it)| format!("{}: {key}", it.origin.0))
    }
}

/// Java allows a last `f` or `d`.
pub(crate) fn number(text: &str) -> Result<f64, Invalid> {
    let number = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse().ok();
    number.filter(|it: &f64| it.is_finite()).ok_or_else(|| Invalid(format!("{text:?} is not a number")))
}

pub(crate) fn integer(text: &str) -> Result<i64, Invalid> {
    text.parse().map_err(|_| Invalid(format!("{text:?} is not a whole number")))
}

/// One that is negative counts as 0.
pub(crate) fn count(text: &str) -> Result<u32, Invalid> {
    Ok(integer(text)?.clamp(0, u32::MAX.into()) as u32)
}

pub(crate) fn factor(text: &str) -> Result<Factor, Invalid> {
    Factor::new(number(text)?.max(0.0))
}

pub(crate) fn percent(text: &str) -> Result<Factor, Invalid> {
    let percent = number(text.trim_end_matches('%').trim())?;
    require!((0.0..=100.0).contains(&percent), "{text} is not from 0 to 100");
    Factor::new(percent / 100.0)
}

/// In the Fair scheduler's own file, any other word is false.
pub(crate) fn is_true(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("true")
}

pub(crate) fn millis(text: &str) -> Result<Duration, Invalid> {
    Ok(Duration::from_millis(integer(text)?.clamp(0, 1 << 48) as u64))
}

/// Users, a space, and groups.
pub(crate) fn acl(text: &str) -> Result<Acl, Invalid> {
    // A new line and indentation before it are the file's layout. Only spaces by themselves mean "no users".
    let is_indented = text.trim_start_matches(' ').starts_with(char::is_whitespace);
    let text = if is_indented { text.trim() } else { text.trim_end() };
    let (users, groups) = text.split_once(' ').unwrap_or((text, ""));
    let (users, groups): (Names, Names) = (users.parse()?, groups.replace(' ', ",").parse()?);
    let groups = groups.0.into_iter().map(|group| if group == "*" { group } else { format!("@{group}") });
    Ok(Acl(Names(users.0.into_iter().chain(groups).collect())))
}

/// An amount of a resource with one of YARN's units. Memory comes in MiB.
pub(crate) fn with_unit(text: &str, is_memory: bool) -> Result<u64, Invalid> {
    let (digits, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = |letter: &str| ["k", "m", "g", "t", "p"].iter().position(|it| it.eq_ignore_ascii_case(letter));
    let scale = match unit.strip_suffix('i').map_or((unit, 1000_f64), |letter| (letter, 1024.0)) {
        ("", 1000.0) => Some(1.0),
        (letter, base) => power(letter).map(|it| base.powi(it as i32 + 1) / if is_memory { 1_048_576.0 } else { 1.0 }),
    };
    let amount =
        number(digits.trim())? * scale.ok_or_else(|| Invalid(format!("{unit:?} is not a unit like Mi or Gi")))?;
    require!(amount >= 0.0, "{text} is negative");
    Ok((amount as u64).min(hawser_model::limits::RESOURCE_AMOUNT))
}
