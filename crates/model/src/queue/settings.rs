//! The parts of a queue tree as keys and texts. A file, the API, the log and a difference all use this one form.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::limits::{TEXT_BYTES, check_length};
use crate::names::check_name;
use crate::{Invalid, Partition, QueuePath, Resources, User};

use super::{Acl, Action, Create, Delay, Factor, Order, Otherwise, Placement, Quota, Who};

pub trait Settings: Default {
    fn set(&mut self, key: &str, text: &str) -> Result<(), Invalid>;

    /// All that has a value.
    fn entries(&self) -> Vec<(String, String)>;

    /// Leaves out what is as it would be anyway.
    fn unusual_entries(&self) -> Vec<(String, String)> {
        let usual = Self::default().entries();
        self.entries().into_iter().filter(|entry| !usual.contains(entry)).collect()
    }
}

/// The value of one key.
pub(super) trait Text: Sized {
    fn read(text: &str) -> Result<Self, Invalid>;
    fn write(&self) -> Option<String>;
}

/// Implements [`Settings`]. Each key after the `;` is a map, whose entries are `key.NAME`.
macro_rules! settings {
    ($type:ty { $($key:literal => $field:ident),+ $(; $($prefix:literal => $map:ident),+)? }) => {
        impl $crate::Settings for $type {
            fn set(&mut self, key: &str, text: &str) -> Result<(), $crate::Invalid> {
                use super::settings::Text;
                let named = |cause| $crate::Invalid(format!("`{key}`: {cause}"));
                match key.split_once('.').map_or((key, None), |(key, name)| (key, Some(name))) {
                    $(($key, None) => self.$field = Text::read(text.trim()).map_err(named)?,)+
                    $($(($prefix, Some(name)) => {
                        self.$map.insert(Text::read(name).map_err(named)?, Text::read(text.trim()).map_err(named)?);
                    })+)?
                    _ => {
                        let keys = [$($key),+ $($(, concat!($prefix, ".NAME"))+)?].join(", ");
                        return Err($crate::Invalid(format!("unknown key `{key}`; the keys are {keys}")));
                    }
                }
                Ok(())
            }

            fn entries(&self) -> Vec<(String, String)> {
                use super::settings::Text;
                let mut all = Vec::new();
                $(all.extend(self.$field.write().map(|text| ($key.to_owned(), text)));)+
                $($(all.extend(self.$map.iter().map(|(name, value)| {
                    (format!("{}.{name}", $prefix), value.write().unwrap_or_default())
                }));)+)?
                all
            }
        }
    };
}
pub(super) use settings;

macro_rules! as_displayed {
    ($($type:ty),+) => {$(
        impl Text for $type {
            fn read(text: &str) -> Result<Self, Invalid> {
                text.parse()
            }

            fn write(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )+};
}
as_displayed!(Acl, Action, Create, Delay, Factor, Names, Order, Otherwise, Partition, Placement, QueuePath, User, Who);

macro_rules! plain {
    ($($type:ty = $what:literal),+) => {$(
        impl Text for $type {
            fn read(text: &str) -> Result<Self, Invalid> {
                text.to_ascii_lowercase().parse().map_err(|_| Invalid(format!("{text:?} is not {}", $what)))
            }

            fn write(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )+};
}
plain!(bool = "true or false", u32 = "a count", i32 = "a whole number");

impl<T: Text> Text for Option<T> {
    fn read(text: &str) -> Result<Self, Invalid> {
        T::read(text).map(Some)
    }

    fn write(&self) -> Option<String> {
        self.as_ref()?.write()
    }
}

impl Text for String {
    fn read(text: &str) -> Result<Self, Invalid> {
        check_length("it", text.len(), TEXT_BYTES).map(|()| text.into())
    }

    fn write(&self) -> Option<String> {
        (!self.is_empty()).then(|| self.clone())
    }
}

impl Text for Duration {
    fn read(text: &str) -> Result<Self, Invalid> {
        let duration = humantime::parse_duration(&text.replace('S', "s").replace('H', "h")).ok();
        let duration = duration.filter(|it| it.as_secs() < 1 << 40);
        duration.ok_or_else(|| Invalid(format!("{text:?} is not a time like 250ms, 10s or 5m")))
    }

    fn write(&self) -> Option<String> {
        Some(humantime::format_duration(*self).to_string())
    }
}

impl Text for Quota {
    fn read(text: &str) -> Result<Self, Invalid> {
        text.parse()
    }

    fn write(&self) -> Option<String> {
        (!self.is_empty()).then(|| self.to_string())
    }
}

impl Text for Resources {
    fn read(text: &str) -> Result<Self, Invalid> {
        let quota: Quota = text.parse()?;
        let size = Self::default().map(|resource, _| quota.fixed(resource).unwrap_or(0));
        let known = [Self::MEMORY, Self::VCORES].iter().filter(|it| quota.fixed(it).is_some()).count();
        crate::require!(quota.amounts().count() == known, "{text:?} is not a size like memory=1G, vcores=1");
        size.validate().map(|()| size)
    }

    fn write(&self) -> Option<String> {
        (*self != Self::default()).then(|| format!("memory={}, vcores={}", self.memory_mb, self.vcores))
    }
}

/// A list, in its own order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names(pub Vec<String>);

impl Names {
    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|it| it == name)
    }
}

impl FromStr for Names {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.map(|name| check_name("a name", name).map(|()| name.to_owned())).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(", "))
    }
}

/// As [`crate::words`], and read back in any letter case.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        crate::words! { $(#[$doc])* $name { $($(#[$variant_doc])* $variant = $word),+ } }

        impl std::str::FromStr for $name {
            type Err = crate::Invalid;

            fn from_str(text: &str) -> Result<Self, crate::Invalid> {
                match &*text.trim().to_ascii_lowercase() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(crate::Invalid(format!("{text:?} is not one of {}", [$($word),+].join(", ")))),
                }
            }
        }
    };
}
pub(super) use choices;
