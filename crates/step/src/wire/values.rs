//! The wire types of values that occur in the messages of both `srun` and the daemon.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::codec::Wire;
use crate::wire_struct;

macro_rules! wire_newtype {
    ($(#[$attribute:meta])* $name:ident($inner:ty) for $domain:ty, $encode:expr, $decode:expr) => {
        #[derive(Serialize, Deserialize)]
        $(#[$attribute])*
        pub struct $name($inner);

        impl Wire for $name {
            type Domain = $domain;

            fn encode(value: &$domain) -> $name {
                let encode: fn(&$domain) -> $inner = $encode;
                $name(encode(value))
            }

            fn decode(self) -> $domain {
                $decode(self.0)
            }
        }
    };
}

wire_newtype!(Version(u32) for u32, |version| *version, u32::from);
wire_newtype!(JobId(u64) for slotwise_core::JobId, |id| id.0, slotwise_core::JobId);
wire_newtype!(Name(String) for slotwise_core::Name, ToString::to_string, Into::into);
wire_newtype!(Time(i64) for slotwise_core::Time, |time| time.0, slotwise_core::Time);
wire_newtype!(
    /// Never negative, because version 1 cannot decode that.
    Seconds(i64) for slotwise_core::Duration, |duration| duration.0.max(0), slotwise_core::Duration
);

wire_struct!(pub JobRef for slotwise_core::JobRef { "id" id: JobId, "task" task: Option<u32> });
wire_struct!(pub Exit for slotwise_model::Exit { "code" code: u8, "signal" signal: u8 });
wire_struct!(pub Ulimits for slotwise_model::Ulimits {
    "stack_bytes" stack_bytes: Option<u64>,
    "core_bytes" core_bytes: Option<u64>,
    "open_files" open_files: Option<u64>,
});

/// A peer that states no version has version 1.
impl Default for Version {
    fn default() -> Version {
        Version(1)
    }
}

/// A string if it is valid UTF-8, and otherwise an array of bytes.
pub struct Bytes(Vec<u8>);

impl Wire for Bytes {
    type Domain = slotwise_model::Bytes;

    fn encode(bytes: &Self::Domain) -> Bytes {
        Bytes(bytes.to_vec())
    }

    fn decode(self) -> Self::Domain {
        slotwise_model::Bytes(self.0)
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => text.serialize(serializer),
            Err(_) => self.0.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        struct TextOrArray;

        impl<'de> de::Visitor<'de> for TextOrArray {
            type Value = Vec<u8>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or an array of bytes")
            }

            fn visit_str<E>(self, text: &str) -> Result<Vec<u8>, E> {
                Ok(text.into())
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, array: A) -> Result<Vec<u8>, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(array))
            }
        }

        deserializer.deserialize_any(TextOrArray).map(Bytes)
    }
}
