//! How much a queue is given, before the size of the cluster is known.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::limits::NAMED_RESOURCES;
use crate::names::check_name;
use crate::{Invalid, Mebibytes, Resources, require};

/// A number that is not negative, in billionths, so that every replica computes the same with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Factor(pub u64);

impl Factor {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1_000_000_000);
    pub const UNLIMITED: Self = Self(u64::MAX);
    const MOST: f64 = 1e9;

    pub const fn percent(percent: u64) -> Self {
        Self(percent * (Self::ONE.0 / 100))
    }

    pub fn new(number: f64) -> Result<Self, Invalid> {
        require!((0.0..=Self::MOST).contains(&number), "{number} is not from 0 to {}", Self::MOST);
        Ok(Self((number * Self::ONE.0 as f64).round() as u64))
    }

    pub fn value(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }

    pub fn as_percent(self) -> f64 {
        self.0 as f64 / Self::percent(1).0 as f64
    }

    /// Rounded down.
    pub fn of(self, amount: u64) -> u64 {
        u64::try_from(u128::from(amount) * u128::from(self.0) / u128::from(Self::ONE.0)).unwrap_or(u64::MAX)
    }

    pub fn of_rounded_up(self, amount: u64) -> u64 {
        u64::try_from((u128::from(amount) * u128::from(self.0)).div_ceil(Self::ONE.0.into())).unwrap_or(u64::MAX)
    }
}

impl FromStr for Factor {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (number, scale) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
        match number.trim().parse::<f64>() {
            Ok(number) => Self::new(number / scale),
            Err(_) if text.eq_ignore_ascii_case("unlimited") => Ok(Self::UNLIMITED),
            Err(_) => Err(Invalid(format!("{text:?} is not a number like 0.5 or 50%"))),
        }
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::UNLIMITED { f.write_str("unlimited") } else { self.value().fmt(f) }
    }
}

/// Of one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    Fixed(u64),
    /// Of the parent's maximum, or of what its guarantee has left after the fixed amounts.
    OfParent(Factor),
    OfCluster(Factor),
    /// Divides what is left after the others.
    Weight(Factor),
}

impl Amount {
    /// `resource` is empty for an amount that stands for each.
    fn parse(resource: &str, text: &str) -> Result<Self, Invalid> {
        let text = text.trim().to_ascii_lowercase();
        let share = |text: &str| -> Result<Factor, Invalid> {
            let share = text.trim().parse()?;
            require!(share <= Factor::ONE && text.contains('%'), "{text} is not from 0% to 100%");
            Ok(share)
        };
        Ok(match (text.strip_suffix("of all"), text.strip_suffix('w')) {
            (Some(percent), _) => Self::OfCluster(share(percent)?),
            (_, Some(weight)) => Self::Weight(weight.parse()?),
            _ if text.ends_with('%') => Self::OfParent(share(&text)?),
            _ if resource == Resources::MEMORY => Self::Fixed(text.parse::<Mebibytes>()?.0),
            _ => {
                require!(!resource.is_empty(), "{text:?} has no unit: write 40%, 2w or memory=40G");
                Self::Fixed(text.parse().map_err(|_| Invalid(format!("{text:?} is not a count of {resource}")))?)
            }
        })
    }

    /// False if that depends on the size of the cluster.
    fn is_over(self, other: Self) -> bool {
        match (self, other) {
            (Self::Fixed(own), Self::Fixed(other)) => own > other,
            (Self::OfParent(own), Self::OfParent(other)) | (Self::OfCluster(own), Self::OfCluster(other)) => {
                own > other
            }
            _ => false,
        }
    }

    fn show(self, resource: &str) -> String {
        match self {
            Self::Fixed(amount) if resource == Resources::MEMORY => Mebibytes(amount).to_string().replace(' ', ""),
            Self::Fixed(amount) => amount.to_string(),
            Self::OfParent(share) => format!("{}%", share.as_percent()),
            Self::OfCluster(share) => format!("{}% of all", share.as_percent()),
            Self::Weight(weight) => format!("{weight}w"),
        }
    }
}

/// An amount for some resources, or for all: `40%`, `2w`, `memory=4G, vcores=25%`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    /// For the resources that are not named.
    pub each: Option<Amount>,
    pub named: BTreeMap<String, Amount>,
}

impl Quota {
    pub fn all(amount: Amount) -> Self {
        Self { each: Some(amount), named: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.each.is_none() && self.named.is_empty()
    }

    pub fn get(&self, resource: &str) -> Option<Amount> {
        self.named.get(resource).copied().or(self.each)
    }

    pub fn fixed(&self, resource: &str) -> Option<u64> {
        if let Some(Amount::Fixed(amount)) = self.get(resource) { Some(amount) } else { None }
    }

    pub fn amounts(&self) -> impl Iterator<Item = Amount> {
        self.each.into_iter().chain(self.named.values().copied())
    }

    /// The same, but with the amounts of `least` where they are more on a cluster of any size.
    #[must_use]
    pub fn raised_to(&self, least: &Self) -> Self {
        let raise =
            |own: Option<Amount>, least: Option<Amount>| least.filter(|it| own.is_some_and(|own| it.is_over(own)));
        let mut raised = Self { each: raise(self.each, least.each).or(self.each), named: self.named.clone() };
        for resource in self.named.keys().chain(least.named.keys()) {
            let amount = raise(self.get(resource), least.get(resource));
            raised.named.extend(amount.map(|it| (resource.clone(), it)));
        }
        raised
    }

    /// Whether `size` is within each of its fixed amounts.
    pub fn allows(&self, size: &Resources) -> bool {
        size.amounts().all(|(resource, amount)| self.fixed(resource).is_none_or(|most| amount <= most))
    }
}

impl FromStr for Quota {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut quota = Self::default();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let earlier = match part.split_once('=') {
                None => quota.each.replace(Amount::parse("", part)?),
                Some((resource, amount)) => {
                    let resource = Resources::own_name(resource.trim());
                    check_name("a resource's name", resource)?;
                    quota.named.insert(resource.into(), Amount::parse(resource, amount)?)
                }
            };
            require!(earlier.is_none(), "{text:?} gives two amounts of one resource");
            require!(quota.named.len() <= NAMED_RESOURCES + 2, "there are more than {NAMED_RESOURCES} named resources");
        }
        Ok(quota)
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.named.iter().map(|(resource, amount)| format!("{resource}={}", amount.show(resource)));
        f.write_str(&Vec::from_iter(self.each.map(|amount| amount.show("")).into_iter().chain(named)).join(", "))
    }
}
