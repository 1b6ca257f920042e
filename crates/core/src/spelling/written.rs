//! Lets a field keep its plain type while the file spells it in a way of its own.
//!
//! `#[serde(with = "As::<Vec<Range>>")]` on a `Vec<IpNet>` reads each item as a `Range`, and also
//! gives the field its schema and its default there.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserializer, Serialize, Serializer};

/// How a file spells a `T`.
pub(crate) trait Written<T>: DeserializeOwned {
    fn value(self) -> T;

    /// A default as the schema shows it, if it shows it.
    fn text(_default: &T) -> Option<String> {
        None
    }
}

#[derive(JsonSchema)]
#[schemars(transparent)]
pub(crate) struct As<W>(W);

impl<W> As<W> {
    pub(crate) fn deserialize<'de, T, D: Deserializer<'de>>(source: D) -> Result<T, D::Error>
    where
        W: Written<T>,
    {
        W::deserialize(source).map(W::value)
    }

    pub(crate) fn serialize<T, S: Serializer>(default: &T, schema: S) -> Result<S::Ok, S::Error>
    where
        W: Written<T>,
    {
        W::text(default).serialize(schema)
    }
}

impl<T, W: Written<T>> Written<Option<T>> for Option<W> {
    fn value(self) -> Option<T> {
        self.map(W::value)
    }
}

impl<T, W: Written<T>> Written<Vec<T>> for Vec<W> {
    fn value(self) -> Vec<T> {
        self.into_iter().map(W::value).collect()
    }
}

impl<T: Ord, W: Written<T>> Written<BTreeSet<T>> for Vec<W> {
    fn value(self) -> BTreeSet<T> {
        self.into_iter().map(W::value).collect()
    }
}

/// `Name(Type) = parse;` declares a string that `parse` reads. An error begins with the string, in
/// quotes, unless it is declared `secret`. `, shown by f` gives the text of a default.
macro_rules! strings {
    ($(secret $name:ident($type:ty) = $parse:expr $(, shown by $text:expr)?;)*) => {$(
        #[derive(schemars::JsonSchema)]
        pub(crate) struct $name(#[schemars(with = "String")] $type);

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                $parse(&String::deserialize(source)?).map(Self).map_err(serde::de::Error::custom)
            }
        }

        impl $crate::spelling::written::Written<$type> for $name {
            fn value(self) -> $type {
                self.0
            }

            $(fn text(default: &$type) -> Option<String> {
                Some($text(*default))
            })?
        }
    )*};
    ($($name:ident($type:ty) = $parse:expr $(, shown by $text:expr)?;)*) => {
        strings! {$(
            secret $name($type) = |text: &str| $parse(text).map_err(|problem| {
                format!("{} {problem}", node_approver_types::text::quoted(text))
            }) $(, shown by $text)?;
        )*}
    };
}
pub(crate) use strings;
