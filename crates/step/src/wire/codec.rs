//! The [`Wire`] trait, and the macros that implement it.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The serialized form of the type `Domain`.
pub trait Wire: Serialize + DeserializeOwned {
    type Domain;

    fn encode(value: &Self::Domain) -> Self;
    fn decode(self) -> Self::Domain;
}

/// Defines the wire type of a struct. Each field is written `"key" field: WireType`.
#[macro_export]
macro_rules! wire_struct {
    ($visibility:vis $name:ident for $domain:ty {
        $($(#[$attribute:meta])* $key:literal $field:ident: $wire:ty),* $(,)?
    }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $visibility struct $name {
            $($(#[$attribute])* #[serde(rename = $key)] $field: $wire),*
        }

        impl $crate::wire::Wire for $name {
            type Domain = $domain;

            fn encode(value: &$domain) -> Self {
                $name { $($field: <$wire>::encode(&value.$field)),* }
            }

            fn decode(self) -> $domain {
                Self::Domain { $($field: self.$field.decode()),* }
            }
        }
    };
}

/// Defines the wire type of an enum. Each variant is written `"tag" Variant`, followed by
/// `(name: WireType, ..)` if it is a tuple, or by fields as in [`wire_struct`].
#[macro_export]
macro_rules! wire_enum {
    ($visibility:vis $name:ident for $domain:ty {
        $($tag:literal $variant:ident
            $(($($item:ident: $item_wire:ty),*))?
            $({ $($(#[$attribute:meta])* $key:literal $field:ident: $wire:ty),* $(,)? })?
        ),* $(,)?
    }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $visibility enum $name {
            $(#[serde(rename = $tag)] $variant
                $(($($item_wire),*))?
                $({ $($(#[$attribute])* #[serde(rename = $key)] $field: $wire),* })?
            ),*
        }

        impl $crate::wire::Wire for $name {
            type Domain = $domain;

            fn encode(value: &$domain) -> Self {
                type Domain = $domain;
                match value {
                    $(Domain::$variant $(($($item),*))? $({ $($field),* })? => $name::$variant
                        $(($(<$item_wire>::encode($item)),*))?
                        $({ $($field: <$wire>::encode($field)),* })?
                    ),*
                }
            }

            fn decode(self) -> $domain {
                type Domain = $domain;
                match self {
                    $($name::$variant $(($($item),*))? $({ $($field),* })? => Domain::$variant
                        $(($($item.decode()),*))?
                        $({ $($field: $field.decode()),* })?
                    ),*
                }
            }
        }
    };
}

/// Implements `Serialize` and `Deserialize` for a message type through its wire type.
#[macro_export]
macro_rules! serialize_as {
    ($($domain:ty => $wire:ty),* $(,)?) => {$(
        impl serde::Serialize for $domain {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(&<$wire>::encode(self), serializer)
            }
        }

        impl<'de> serde::Deserialize<'de> for $domain {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                <$wire as serde::Deserialize>::deserialize(deserializer).map(<$wire>::decode)
            }
        }
    )*};
}

/// The standard library's types are their own wire types.
macro_rules! wire_identity {
    ($($name:ty)*) => {$(
        impl Wire for $name {
            type Domain = $name;

            fn encode(value: &$name) -> $name {
                value.clone()
            }

            fn decode(self) -> $name {
                self
            }
        }
    )*};
}

wire_identity!(bool u8 u32 u64 usize i32 f32 String PathBuf);

impl<W: Wire> Wire for Option<W> {
    type Domain = Option<W::Domain>;

    fn encode(value: &Self::Domain) -> Self {
        value.as_ref().map(W::encode)
    }

    fn decode(self) -> Self::Domain {
        self.map(W::decode)
    }
}

impl<W: Wire> Wire for Vec<W> {
    type Domain = Vec<W::Domain>;

    fn encode(values: &Self::Domain) -> Self {
        values.iter().map(W::encode).collect()
    }

    fn decode(self) -> Self::Domain {
        self.into_iter().map(W::decode).collect()
    }
}

impl<W: Wire> Wire for Box<W> {
    type Domain = Box<W::Domain>;

    fn encode(value: &Self::Domain) -> Self {
        Box::new(W::encode(value))
    }

    fn decode(self) -> Self::Domain {
        Box::new(W::decode(*self))
    }
}

/// The wire type of an `Arc`.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Shared<W>(W);

impl<W: Wire> Wire for Shared<W> {
    type Domain = std::sync::Arc<W::Domain>;

    fn encode(value: &Self::Domain) -> Self {
        Shared(W::encode(value))
    }

    fn decode(self) -> Self::Domain {
        self.0.decode().into()
    }
}
