//! Amounts of memory, cores and anything else that can be counted.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::limits::{NAMED_RESOURCES, RESOURCE_AMOUNT};
use crate::names::check_name;
use crate::{Invalid, require};

/// A vector of integers, so that totals return exactly to zero.
///
/// Its `Ord` only gives maps an order. Whether one amount is within another is [`Resources::fits_in`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources {
    pub memory_mb: u64,
    pub vcores: u64,
    /// Never empty and never holds a zero, so that equal amounts compare equal.
    named: Option<Arc<BTreeMap<String, u64>>>,
}

impl Resources {
    /// YARN's name for GPUs.
    pub const GPU: &str = "yarn.io/gpu";

    pub const MEMORY: &str = "memory";
    pub const VCORES: &str = "vcores";

    /// Our name for a resource, given any that YARN's files use.
    pub fn own_name(name: &str) -> &str {
        match &*name.to_ascii_lowercase() {
            "memory" | "memory-mb" => Self::MEMORY,
            "vcores" => Self::VCORES,
            "gpus" => Self::GPU,
            _ => name,
        }
    }

    pub fn new(memory_mb: u64, vcores: u64) -> Self {
        Self { memory_mb, vcores, named: None }
    }

    /// Sets the amount of a named resource.
    #[must_use]
    pub fn with(mut self, name: &str, amount: u64) -> Self {
        let mut named = self.named.take().map(Arc::unwrap_or_clone).unwrap_or_default();
        match amount {
            0 => named.remove(name),
            _ => named.insert(name.to_owned(), amount),
        };
        self.named = (!named.is_empty()).then(|| Arc::new(named));
        self
    }

    /// Far quicker than finding [`Resources::named`] empty.
    #[inline]
    pub fn has_named(&self) -> bool {
        self.named.is_some()
    }

    pub fn named(&self) -> impl Iterator<Item = (&str, u64)> {
        self.named.iter().flat_map(|named| named.iter()).map(|(name, &amount)| (name.as_str(), amount))
    }

    pub fn amount_of(&self, name: &str) -> u64 {
        self.named.as_ref().and_then(|named| named.get(name)).copied().unwrap_or(0)
    }

    /// Memory, vcores, and the named resources.
    pub fn amounts(&self) -> impl Iterator<Item = (&str, u64)> {
        [(Self::MEMORY, self.memory_mb), (Self::VCORES, self.vcores)].into_iter().chain(self.named())
    }

    pub fn get(&self, resource: &str) -> u64 {
        match resource {
            Self::MEMORY => self.memory_mb,
            Self::VCORES => self.vcores,
            name => self.amount_of(name),
        }
    }

    pub fn set(&mut self, resource: &str, amount: u64) {
        match resource {
            Self::MEMORY => self.memory_mb = amount,
            Self::VCORES => self.vcores = amount,
            name => *self = std::mem::take(self).with(name, amount),
        }
    }

    /// Replaces each of its [`Resources::amounts`].
    #[must_use]
    pub fn map(&self, change: impl Fn(&str, u64) -> u64) -> Self {
        let scalars = Self::new(change(Self::MEMORY, self.memory_mb), change(Self::VCORES, self.vcores));
        self.named().fold(scalars, |all, (name, amount)| all.with(name, change(name, amount)))
    }

    /// The smaller amount of each resource.
    #[must_use]
    pub fn narrowed(&self, other: &Self) -> Self {
        self.map(|resource, amount| amount.min(other.get(resource)))
    }

    #[inline]
    pub fn fits_in(&self, room: &Self) -> bool {
        self.memory_mb <= room.memory_mb
            && self.vcores <= room.vcores
            && (self.named.is_none() || self.named().all(|(name, amount)| amount <= room.amount_of(name)))
    }

    #[must_use]
    #[inline]
    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// What is left after taking `other`, and nothing where there was too little.
    #[must_use]
    #[inline]
    pub fn less(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    #[must_use]
    pub fn times(&self, count: u64) -> Self {
        self.combine(self, |amount, _| amount.saturating_mul(count))
    }

    /// The larger amount of each resource.
    #[must_use]
    pub fn widened(&self, other: &Self) -> Self {
        self.combine(other, u64::max)
    }

    #[inline]
    fn combine(&self, other: &Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        let scalars = Self {
            memory_mb: operation(self.memory_mb, other.memory_mb),
            vcores: operation(self.vcores, other.vcores),
            named: self.named.clone(),
        };
        if other.named.is_none() {
            return scalars;
        }
        other.named().fold(scalars, |result, (name, amount)| result.with(name, operation(self.amount_of(name), amount)))
    }

    /// Checks the size of a container or a node.
    pub fn validate(&self) -> Result<(), Invalid> {
        require!(self.memory_mb > 0, "memory must be at least 1 MiB");
        require!(self.named().count() <= NAMED_RESOURCES, "there are more than {NAMED_RESOURCES} named resources");
        let is_taken = |(name, _): (&str, u64)| [Self::MEMORY, Self::VCORES].contains(&name);
        require!(!self.named().any(is_taken), "a named resource cannot be called memory or vcores");
        for (name, amount) in self.amounts() {
            check_name("a resource's name", name)?;
            require!(amount <= RESOURCE_AMOUNT, "{name} is {amount}, over the limit of {RESOURCE_AMOUNT}");
        }
        Ok(())
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {} vcore{}", Mebibytes(self.memory_mb), self.vcores, if self.vcores == 1 { "" } else { "s" })?;
        self.named().try_for_each(|(name, amount)| write!(f, ", {amount} {name}"))
    }
}

/// A size as people type it: `512M`, `1.5G`, `4GiB`, or a bare number of MiB. Every unit is binary, as in YARN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mebibytes(pub u64);

impl FromStr for Mebibytes {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_ascii_lowercase();
        let (number, unit) =
            lower.split_at(lower.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(lower.len()));
        let scale = match unit.trim_start() {
            "k" | "kb" | "kib" => Some(1.0 / 1024.0),
            "" | "m" | "mb" | "mib" => Some(1.0),
            "g" | "gb" | "gib" => Some(1024.0),
            "t" | "tb" | "tib" => Some(1024.0 * 1024.0),
            _ => None,
        };
        let mebibytes = scale.zip(number.parse::<f64>().ok()).map(|(scale, number)| (number * scale).ceil());
        let mebibytes = mebibytes.ok_or_else(|| Invalid(format!("{text:?} is not a size like 512M or 4G")))?;
        require!(mebibytes as u64 <= RESOURCE_AMOUNT, "{text:?} is over the limit of {RESOURCE_AMOUNT} MiB");
        Ok(Self(mebibytes as u64))
    }
}

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            mebibytes if mebibytes > 0 && mebibytes % 1024 == 0 => write!(f, "{} GiB", mebibytes / 1024),
            mebibytes => write!(f, "{mebibytes} MiB"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_every_spelling() {
        for (text, mebibytes) in [
            ("512", 512),
            ("512M", 512),
            ("4G", 4096),
            (" 4 gb ", 4096),
            ("4GiB", 4096),
            ("1.5g", 1536),
            ("1T", 1 << 20),
        ] {
            assert_eq!(text.parse(), Ok(Mebibytes(mebibytes)), "{text}");
        }
        for text in ["", "G", "-1", "4X", "1e3", "1,5G", "99999999999T"] {
            assert!(text.parse::<Mebibytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn named_resources_count_and_return_to_zero() {
        let node = Resources::new(8192, 8).with(Resources::GPU, 2);
        let task = Resources::new(1024, 1).with(Resources::GPU, 2);
        assert!(task.fits_in(&node));
        assert!(!task.fits_in(&node.less(&task)));
        assert_eq!(node.less(&task), Resources::new(7168, 7));
        assert_eq!(node.less(&task).plus(&task), node);
    }
}
