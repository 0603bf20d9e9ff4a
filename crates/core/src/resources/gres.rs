//! Generic resources: whatever a node has besides cores and memory.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

/// The name of a generic resource with an optional type, such as "fpga" or "gpu:a100".
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct GresId {
    pub name: Name,
    /// Slurm's GRES type.
    pub model: Option<Name>,
}

/// An amount of one generic resource on one node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Gres {
    #[serde(rename = "name")]
    pub id: GresId,
    pub count: u64,
}

impl GresId {
    pub const GPU_NAME: &str = "gpu";

    pub fn from_gpu_model(model: Option<Name>) -> GresId {
        GresId { name: GresId::GPU_NAME.into(), model }
    }

    pub fn is_gpu(&self) -> bool {
        self.name.eq_ignore_ascii_case(GresId::GPU_NAME)
    }

    /// Whether this is `shard` or `mps`, which count fractions of a node's GPUs.
    pub fn is_gpu_share(&self) -> bool {
        ["shard", "mps"].iter().any(|name| self.name.eq_ignore_ascii_case(name))
    }

    /// Whether a request for `self` can be served by `other`. An id with no type includes every
    /// type, and letter case is ignored.
    pub fn includes(&self, other: &GresId) -> bool {
        self.includes_parts(&other.name, other.model.as_deref())
    }

    pub(crate) fn includes_parts(&self, name: &str, model: Option<&str>) -> bool {
        let is_same_model = |own: &str| model.is_some_and(|model| model.eq_ignore_ascii_case(own));
        self.name.eq_ignore_ascii_case(name) && self.model.as_deref().is_none_or(is_same_model)
    }

    /// Whether one resource of a node could be counted under both ids.
    pub fn overlaps(&self, other: &GresId) -> bool {
        self.includes(other) || other.includes(self)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not the name of a generic resource: write it like \"fpga\" or \"gpu:a100\"")]
pub struct ParseGresIdError(String);

impl FromStr for GresId {
    type Err = ParseGresIdError;

    fn from_str(text: &str) -> Result<GresId, ParseGresIdError> {
        let (name, model) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        if name.is_empty() {
            return Err(ParseGresIdError(text.to_owned()));
        }
        Ok(GresId { name: name.into(), model: model.map(Name::from) })
    }
}

impl TryFrom<String> for GresId {
    type Error = ParseGresIdError;

    fn try_from(text: String) -> Result<GresId, ParseGresIdError> {
        text.parse()
    }
}

impl From<GresId> for String {
    fn from(id: GresId) -> String {
        id.to_string()
    }
}

impl fmt::Display for GresId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        self.model.iter().try_for_each(|model| write!(f, ":{model}"))
    }
}

/// Formats as `--gres` is written, such as `fpga:2`.
impl fmt::Display for Gres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.id, self.count)
    }
}

/// Parses a count, which Slurm may abbreviate to `2K` or `1.50K` (powers of 1024).
pub fn parse_count(text: &str) -> Option<u64> {
    if let Ok(count) = text.parse() {
        return Some(count);
    }
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let power = "KMGTP".find(&unit.to_ascii_uppercase())? as i32 + 1;
    let is_decimal = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let number: f64 = number.parse().ok().filter(|_| is_decimal)?;
    Some((number * 1024f64.powi(power)).round() as u64)
}
