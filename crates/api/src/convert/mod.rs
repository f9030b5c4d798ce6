//! Conversions between the model and messages. Most types mirror their message field by field.

mod administration;
mod commands;
mod model;
mod queues;
mod services;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hawser_model::Invalid;
use imbl::{OrdSet, Vector};

/// A value that travels, or is stored, as `W`.
pub trait Convert<W>: Sized {
    fn to_wire(&self) -> W;

    /// Checks that the message has the parts that the type needs. Limits are the model's to check.
    fn from_wire(wire: W) -> Result<Self, Invalid>;
}

pub(crate) fn missing(what: &str) -> Invalid {
    Invalid(format!("a message lacks its {what}, or has one that this version does not know"))
}

/// Implements [`Convert`] from two closures.
macro_rules! by {
    ($type:ty, $wire:ty, |$value:ident| $to:expr, |$message:pat_param| $from:expr) => {
        impl $crate::Convert<$wire> for $type {
            fn to_wire(&self) -> $wire {
                let $value = self;
                $to
            }

            fn from_wire($message: $wire) -> Result<Self, hawser_model::Invalid> {
                Ok($from)
            }
        }
    };
}

/// As [`by`], for a message. A field that holds one is optional on the wire, even where the model requires it.
macro_rules! message {
    ($type:ty, $wire:ty, $($closures:tt)+) => {
        $crate::convert::by!($type, $wire, $($closures)+);
        $crate::convert::by!($type, Option<$wire>, |value| Some(value.to_wire()), |wire| {
            Self::from_wire(wire.ok_or_else(|| $crate::convert::missing(stringify!($type)))?)?
        });
    };
}

/// Structs whose messages, in the module `$module`, have the same names and the same fields. Fields after a `;` are not
/// in the message, and begin empty.
macro_rules! mirror {
    ($module:ident: $($type:ident { $($field:ident),* $(; $($absent:ident),+)? })+) => {$(
        $crate::convert::message!(
            $type,
            $module::$type,
            |_value| $module::$type { $($field: _value.$field.to_wire()),* },
            |_wire| Self { $($field: $crate::Convert::from_wire(_wire.$field)?,)* $($($absent: Default::default()),+)? }
        );
    )+};
}

/// Enums without data, whose variants have the same names in `$module`.
macro_rules! variants {
    ($module:ident: $($type:ident { $($variant:ident),+ })+) => {$(
        $crate::convert::by!(
            $type,
            i32,
            |value| match value { $(Self::$variant => $module::$type::$variant.into()),+ },
            |number| match $module::$type::try_from(number) {
                $(Ok($module::$type::$variant) => Self::$variant,)+
                _ => return Err($crate::convert::missing(stringify!($type))),
            }
        );
    )+};
}

/// Enums whose variants each hold one value, as does the `oneof` named `kind`.
macro_rules! oneof {
    ($type:ty, $wire:ty, $kind:ty { $($variant:ident),+ }) => {
        const _: () = {
            type Wire = $wire;
            type Kind = $kind;
            $crate::convert::message!(
                $type,
                Wire,
                |value| Wire { kind: Some(match value { $(Self::$variant(it) => Kind::$variant(it.to_wire())),+ }) },
                |wire| match wire.kind.ok_or_else(|| $crate::convert::missing(stringify!($type)))? {
                    $(Kind::$variant(it) => Self::$variant($crate::Convert::from_wire(it)?)),+
                }
            );
        };
    };
}

pub(crate) use {by, message, mirror, oneof, variants};

macro_rules! unchanged {
    ($($type:ty),+) => {$(by!($type, $type, |value| value.clone(), |wire| wire);)+};
}

unchanged!(bool, u32, u64, i32, i64, String, BTreeMap<String, String>);
by!(Bytes, Vec<u8>, |bytes| bytes.to_vec(), |bytes| bytes.into());
by!(
    BTreeMap<String, Bytes>,
    BTreeMap<String, Vec<u8>>,
    |map| map.iter().map(|(key, bytes)| (key.clone(), bytes.to_vec())).collect(),
    |map| map.into_iter().map(|(key, bytes)| (key, bytes.into())).collect()
);
by!(Arc<str>, String, |text| text.to_string(), |text| if text.is_empty() { Self::default() } else { text.into() });
by!(Duration, u64, |duration| duration.as_millis() as u64, |millis| Self::from_millis(millis));

impl<T: Convert<W>, W> Convert<W> for Arc<T> {
    fn to_wire(&self) -> W {
        T::to_wire(self)
    }

    fn from_wire(wire: W) -> Result<Self, Invalid> {
        T::from_wire(wire).map(Arc::new)
    }
}

impl<T: Convert<W>, W> Convert<Option<W>> for Option<T> {
    fn to_wire(&self) -> Option<W> {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(wire: Option<W>) -> Result<Self, Invalid> {
        wire.map(T::from_wire).transpose()
    }
}

macro_rules! collections {
    ($($collection:ident<T $(: $($bound:ident)+)?>),+) => {$(
        impl<T: Convert<W> $($(+ $bound)+)?, W> Convert<Vec<W>> for $collection<T> {
            fn to_wire(&self) -> Vec<W> {
                self.iter().map(T::to_wire).collect()
            }

            fn from_wire(wire: Vec<W>) -> Result<Self, Invalid> {
                wire.into_iter().map(T::from_wire).collect()
            }
        }
    )+};
}

collections!(Vec<T>, BTreeSet<T: Ord>, OrdSet<T: Ord Clone>, Vector<T: Clone>);
