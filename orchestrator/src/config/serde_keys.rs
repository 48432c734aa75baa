//! Lets serde read a section of `ems.yaml` into a struct that has one field for each key.
//!
//! `serde_yaml`'s own deserializer cannot suggest a spelling or say which stream a key is in, and
//! its errors quote values that may be secrets. This one reads the parsed tree instead.
//!
//! [`keys!`] declares such a struct, with one line for each key.

use std::cell::Cell;
use std::fmt::{self, Display};

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserializer, Expected, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use super::section::{Entry, Error, Section};
use super::values::flag;
use super::yaml::Value;

/// Declares a module that reads and prints keys of `ems.yaml` for the fields of a settings type.
///
/// Each line is `field: Type = reader(arguments) => printer;`, and its key is the field's name in
/// camel case. The reader is usually [`scalar`] or [`list`]. The printer gives YAML text for
/// `tpo check`, and a reload compares that text. Leave it out if the caller prints the key.
macro_rules! keys {
    ($(#[$attribute:meta])* mod $name:ident for $target:ty {
        $($field:ident: $value:ty = $read:ident($($argument:expr),*) $(=> $show:expr)?;)*
    }) => {
        #[allow(non_camel_case_types, dead_code, clippy::useless_conversion, clippy::clone_on_copy)]
        mod $name {
            use super::*;

            $(struct $field { value: $value }

            impl<'de> serde::Deserialize<'de> for $field {
                fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                    $read(input $(, $argument)*).map(|value| Self { value })
                }
            })*

            /// The keys that a section gives.
            #[derive(serde::Deserialize)]
            #[serde(rename_all = "camelCase")]
            $(#[$attribute])*
            pub struct Given { $($field: Option<$field>,)* }

            impl Given {
                pub(super) fn over(self, mut base: $target) -> $target {
                    $(if let Some(given) = self.$field { base.$field = given.value.into() })*
                    base
                }
            }

            /// Reads a section over `base`. It may also have `others`, which the caller reads.
            pub(super) fn read(
                section: &Section,
                others: &[&str],
                base: $target,
            ) -> Result<$target, Error> {
                let input = $crate::config::serde_keys::Keys(section, others);
                Ok(<Given as serde::Deserialize>::deserialize(input)?.over(base))
            }

            pub(super) fn show(_settings: &$target) -> Vec<(String, String)> {
                vec![$($({
                    let show: fn($value) -> String = $show;
                    let key = $crate::config::serde_keys::camel_case(stringify!($field));
                    (key, show(_settings.$field.clone()))
                },)?)*]
            }
        }
    };
}
pub(super) use keys;

/// A value that `off` or null switches off. Any other key with no value is an error.
#[derive(Deserialize)]
pub struct OrOff<T>(pub Option<T>);

/// Reads a single value.
pub fn scalar<'de, D: Deserializer<'de>, T>(
    input: D,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    struct Scalar<F>(F);
    impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for Scalar<F> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a single value")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            self.0(text).map_err(E::custom)
        }
    }
    input.deserialize_str(Scalar(parse))
}

/// Reads a list of at most `max` values. A single value is a list of one.
pub fn list<'de, D: Deserializer<'de>>(
    input: D,
    example: &str,
    max: usize,
    check: impl Fn(&str) -> Result<(), String>,
) -> Result<Vec<String>, D::Error> {
    struct List<'a, F>(&'a str, F);
    impl<'de, F: Fn(&str) -> Result<(), String>> Visitor<'de> for List<'_, F> {
        type Value = Vec<String>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "a list, as in {}", self.0)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut input: A) -> Result<Vec<String>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = input.next_element::<String>()? {
                self.1(&item).map_err(<A::Error as de::Error>::custom)?;
                items.push(item);
            }
            Ok(items)
        }
    }
    let items = input.deserialize_seq(List(example, check))?;
    match items.len() {
        count if count <= max => Ok(items),
        n => Err(de::Error::custom(format!("has {n} entries; keep to {max}, or use a wildcard"))),
    }
}

pub fn camel_case(field: &str) -> String {
    let join = |key: String, word: &str| key + &word[..1].to_uppercase() + &word[1..];
    let mut words = field.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, join)
}

/// The keys whose values differ between two results of a [`keys!`] module's `show`.
pub fn differences(old: Vec<(String, String)>, new: Vec<(String, String)>) -> Vec<String> {
    old.into_iter().zip(new).filter(|(old, new)| old != new).map(|((key, _), _)| key).collect()
}

/// Deserializes a struct from a section. The second field lists the keys that the caller reads by
/// hand, and any key that is neither there nor in the struct is refused.
pub struct Keys<'a>(pub &'a Section<'a>, pub &'a [&'a str]);

impl<'de> Deserializer<'de> for Keys<'_> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let (Self(section, other_keys), current) = (self, Cell::new(None));
        section.allow(&[other_keys, fields].concat())?;
        let entries = fields.iter().filter_map(|key| section.entry(key));
        let entries = entries.inspect(|it| current.set(Some(*it))).map(|it| (it.key, it));
        visitor.visit_map(MapDeserializer::new(entries)).map_err(|error: Error| {
            current.get().filter(|_| error.at.is_none()).map(|it| it.error(&error)).unwrap_or(error)
        })
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        Err(de::Error::invalid_type(de::Unexpected::Map, &visitor))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> Deserializer<'de> for Entry<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parse(|text| visitor.visit_str(text).map_err(|error: Error| error.message))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let is_off = matches!(self.node.value, Value::Null) || self.parse(flag).is_ok_and(|on| !on);
        match name == "OrOff" && is_off {
            true => visitor.visit_newtype_struct(().into_deserializer()),
            false => visitor.visit_newtype_struct(self),
        }
    }

    /// An error does not quote the item, which may be a URL with a password in it.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Self { key, at, node, place } = self;
        let nodes = match &node.value {
            Value::List(nodes) => nodes,
            _ => std::slice::from_ref(node),
        };
        let items = nodes.iter().map(|node| match &node.value {
            Value::Text(text) => Ok((node.id, text.as_str())),
            _ => Err(self.error(format!("takes {}", &visitor as &dyn Expected))),
        });
        let (items, current) = (items.collect::<Result<Vec<_>, _>>()?, Cell::new(at));
        let items = items.into_iter().inspect(|it| current.set(it.0)).map(|it| it.1);
        visitor.visit_seq(SeqDeserializer::new(items)).map_err(|advice: Error| {
            Error::new(current.get(), format!("bad value for {key:?} {place}; {advice}"))
        })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let error = self.error(format!("takes {}, not {}", &visitor as &dyn Expected, self.node));
        let place = format!("under {:?} {}", self.key, self.place);
        let section = Section::mapping(self.node, place, error)?;
        Keys(&section, &[]).deserialize_struct(name, fields, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        tuple tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Error> for Entry<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self { at: None, message: message.to_string() }
    }
}
