//! Policy values that are written as strings.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{Cluster, GresId, Name, NodeId, Time, hostlist, parse_count};

/// Node names, written as "gpu[01-08],big1".
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct NodeList(pub Vec<Name>);

impl NodeList {
    /// Returns the nodes of `list` in the cluster's order, or all nodes if `list` is `None`.
    pub fn resolve(list: Option<&NodeList>, cluster: &Cluster) -> Vec<NodeId> {
        let Some(NodeList(names)) = list else { return cluster.ids().collect() };
        let mut ids: Vec<NodeId> =
            names.iter().filter_map(|name| cluster.find_node(name)).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

impl TryFrom<String> for NodeList {
    type Error = hostlist::Error;

    fn try_from(text: String) -> Result<NodeList, hostlist::Error> {
        hostlist::expand(&text).map(NodeList)
    }
}

impl From<NodeList> for String {
    fn from(list: NodeList) -> String {
        hostlist::compress(&list.0)
    }
}

/// An amount of memory, written as "4000M", "1.5G" or "2T". Units are powers of 1024.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Megabytes(pub u64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an amount of memory: write it like \"4000M\" or \"1.5G\"")]
pub struct SizeError(String);

/// A number without a unit is in megabytes. The result is rounded up to whole megabytes.
impl FromStr for Megabytes {
    type Err = SizeError;

    fn from_str(text: &str) -> Result<Megabytes, SizeError> {
        let size_error = || SizeError(text.to_owned());
        let number_end = text.trim().find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, unit) = text.trim().split_at(number_end.unwrap_or(text.trim().len()));
        let power = match unit.trim_start().to_ascii_lowercase().as_str() {
            "b" => -2,
            "k" | "kb" | "kib" => -1,
            "" | "m" | "mb" | "mib" => 0,
            "g" | "gb" | "gib" => 1,
            "t" | "tb" | "tib" => 2,
            "p" | "pb" | "pib" => 3,
            _ => return Err(size_error()),
        };
        let number: f64 = number.parse().map_err(|_| size_error())?;
        Ok(Megabytes((number * 1024f64.powi(power)).ceil() as u64))
    }
}

/// Formats with the largest unit that is exact.
impl fmt::Display for Megabytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => f.write_str("0M"),
            size if size.is_multiple_of(1 << 20) => write!(f, "{}T", size >> 20),
            size if size.is_multiple_of(1 << 10) => write!(f, "{}G", size >> 10),
            size => write!(f, "{size}M"),
        }
    }
}

impl TryFrom<String> for Megabytes {
    type Error = SizeError;

    fn try_from(text: String) -> Result<Megabytes, SizeError> {
        text.parse()
    }
}

impl From<Megabytes> for String {
    fn from(size: Megabytes) -> String {
        size.to_string()
    }
}

/// A whole number, or a string with a suffix such as "50G". Units are powers of 1024.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number that is 0 or more, or one like \"50G\"")]
pub(super) enum Count {
    Number(u64),
    Text(String),
}

pub(super) fn deserialize_counts<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeMap<GresId, u64>, D::Error> {
    let resolve = |(id, count)| match count {
        Count::Number(count) => Ok((id, count)),
        Count::Text(text) => parse_count(&text).map(|count| (id, count)).ok_or_else(|| {
            de::Error::custom(format!("{text:?} is not a count: write it like 4 or \"50G\""))
        }),
    };
    BTreeMap::<GresId, Count>::deserialize(deserializer)?.into_iter().map(resolve).collect()
}

/// A timestamp with an offset or time zone: "2027-03-01T08:00+01:00" or "2027-03-01
/// 08:00[Europe/Oslo]".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Timestamp(pub Time);

impl TryFrom<String> for Timestamp {
    type Error = String;

    fn try_from(text: String) -> Result<Timestamp, String> {
        let zoned = text.parse().map(|zoned: jiff::ZonedDateTime| zoned.timestamp());
        match zoned.or_else(|_| text.parse()) {
            Ok(timestamp) => Ok(Timestamp(Time(timestamp.as_second()))),
            Err(_) => Err(format!(
                "{text:?} is not a timestamp with an offset or a zone: write it like \
                 \"2027-03-01T08:00+01:00\" or \"2027-03-01 08:00[Europe/Oslo]\""
            )),
        }
    }
}

impl From<Timestamp> for String {
    fn from(Timestamp(time): Timestamp) -> String {
        jiff::Timestamp::from_second(time.0).unwrap_or(jiff::Timestamp::MAX).to_string()
    }
}
