//! Scalars, and the records that occur in more than one column.

use std::borrow::Cow;
use std::path::PathBuf;

use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use slotwise_core::{Duration, JobId, Time};

use super::convert::{Record, record_enums, record_structs};

/// Format 1 has only `gpus`, which identifies a GPU type by its position on the node.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    cpus: i32,
    memory_mb: i32,
    /// The count from each of the node's GPU groups.
    gpus: Vec<u64>,
    /// Every generic resource by name. Omitted if there are only GPUs with no type.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    gres: Vec<Gres>,
}

/// The length of `Resources::gpus` in format 1.
const MIN_GPU_COUNTS: usize = 4;

impl Record<slotwise_core::Resources> for Resources {
    fn from_domain(resources: &slotwise_core::Resources) -> Self {
        let slotwise_core::Resources { cpus, memory_mb, gres } = resources;
        let mut gpus: Vec<u64> = resources.iter_gpus().map(|gres| gres.count).collect();
        gpus.resize(gpus.len().max(MIN_GPU_COUNTS), 0);
        let has_names = *gres != slotwise_core::Gres::from_gpu_counts(&gpus);
        let gres = if has_names { Record::from_domain(gres) } else { Vec::new() };
        Resources { cpus: *cpus, memory_mb: *memory_mb, gpus, gres }
    }

    fn into_domain(self) -> slotwise_core::Resources {
        let Resources { cpus, memory_mb, gpus, gres } = self;
        let gres = if gres.is_empty() {
            slotwise_core::Gres::from_gpu_counts(&gpus)
        } else {
            gres.into_domain()
        };
        slotwise_core::Resources { cpus, memory_mb, gres }
    }
}

record_structs! {
    struct Gres for slotwise_core::Gres {
        id: GresId,
        count: u64,
    }

    struct GresId for slotwise_core::GresId {
        name: Name,
        #[omit_if = "Option::is_none"]
        model: Option<Name>,
    }
}

record_enums! {
    enum Hold for slotwise_core::Hold {
        user => User,
        admin => Admin,
        restore => Restore,
    }
}

/// Implements [`Record`] for standard types that are stored as themselves.
macro_rules! identity_records {
    ($($type:ty),*) => {$(
        impl Record<$type> for $type {
            fn from_domain(value: &$type) -> Self {
                Clone::clone(value)
            }

            fn into_domain(self) -> $type {
                self
            }
        }
    )*};
}

identity_records!(bool, u8, u16, u32, u64, i32, f32, f64, String, PathBuf);

/// Implements [`Record`] for integers that the domain wraps in a newtype.
macro_rules! newtype_records {
    ($($newtype:ident($integer:ty)),*) => {$(
        impl Record<$newtype> for $integer {
            fn from_domain(&$newtype(value): &$newtype) -> Self {
                value
            }

            fn into_domain(self) -> $newtype {
                $newtype(self)
            }
        }
    )*};
}

// Times and durations are in seconds.
newtype_records!(JobId(u64), Time(i64), Duration(i64));

/// Stored as a string. Unlike a `String`, it is read with one allocation and written with none.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(slotwise_core::Name);

impl Record<slotwise_core::Name> for Name {
    fn from_domain(name: &slotwise_core::Name) -> Self {
        Name(name.clone())
    }

    fn into_domain(self) -> slotwise_core::Name {
        self.0
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Name, D::Error> {
        /// Borrows from the input unless the string contains an escape sequence.
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        Text::deserialize(deserializer).map(|Text(text)| Name(text.as_ref().into()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a string or an array of bytes")]
pub enum Bytes {
    Utf8(String),
    NonUtf8(Vec<u8>),
}

impl Record<slotwise_model::Bytes> for Bytes {
    fn from_domain(slotwise_model::Bytes(bytes): &slotwise_model::Bytes) -> Self {
        String::from_utf8(bytes.clone())
            .map_or_else(|error| Bytes::NonUtf8(error.into_bytes()), Bytes::Utf8)
    }

    fn into_domain(self) -> slotwise_model::Bytes {
        slotwise_model::Bytes(match self {
            Bytes::Utf8(text) => text.into_bytes(),
            Bytes::NonUtf8(bytes) => bytes,
        })
    }
}

/// Stored as an array of [`TaskRange`]. The domain type exposes and validates its ranges only
/// through serde, so they are transcoded, and a change to their fields is an error at run time.
pub struct TaskSet(slotwise_core::TaskSet);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskRange {
    first: u32,
    last: u32,
    step: u32,
}

impl Record<slotwise_core::TaskSet> for TaskSet {
    fn from_domain(tasks: &slotwise_core::TaskSet) -> Self {
        TaskSet(tasks.clone())
    }

    fn into_domain(self) -> slotwise_core::TaskSet {
        self.0
    }
}

impl Serialize for TaskSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ranges: Vec<TaskRange> = transcode(&self.0).map_err(ser::Error::custom)?;
        ranges.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TaskSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<TaskSet, D::Error> {
        let ranges = Vec::<TaskRange>::deserialize(deserializer)?;
        transcode(&ranges).map(TaskSet).map_err(de::Error::custom)
    }
}

fn transcode<T: DeserializeOwned>(value: &impl Serialize) -> serde_json::Result<T> {
    serde_json::from_slice(&serde_json::to_vec(value)?)
}
