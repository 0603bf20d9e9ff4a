//! The syntax of one accounting record: `03/01/2027 08:00:00;E;12.server;user=ann queue=workq`.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use slotwise_core::Time;

use crate::ReadError;
use crate::trace::TraceBuilder;

pub(super) struct Record<'a> {
    /// The server's local time, read as if it were UTC.
    pub timestamp: Time,
    pub kind: char,
    /// Without the server's name: `12`, `12[3]` or `R13`.
    pub id: &'a str,
    pub attributes: &'a str,
}

pub(crate) fn is_record(line: &str) -> bool {
    Record::parse(line).is_some()
}

impl Record<'_> {
    pub fn parse(line: &str) -> Option<Record<'_>> {
        let mut fields = line.trim().splitn(4, ';');
        let local_time = DateTime::strptime("%m/%d/%Y %H:%M:%S", fields.next()?).ok()?;
        Some(Record {
            timestamp: Time(Offset::UTC.to_timestamp(local_time).ok()?.as_second()),
            kind: fields.next()?.parse().ok().filter(char::is_ascii_alphabetic)?,
            id: fields.next()?.split('.').next()?,
            attributes: fields.next().unwrap_or_default(),
        })
    }
}

/// The `key=value` pairs of a record.
#[derive(Default)]
pub(super) struct Attributes<'a> {
    pairs: Vec<(&'a str, &'a str)>,
    line_number: u64,
}

impl<'a> Attributes<'a> {
    /// OpenPBS quotes a value that contains a space. Torque does not, so other words are skipped.
    pub fn parse(mut text: &'a str, line_number: u64) -> Attributes<'a> {
        let mut pairs = Vec::new();
        while let Some((words, rest)) = text.split_once('=') {
            let split_quoted = |quote| rest.strip_prefix(quote)?.split_once(quote);
            let value;
            (value, text) = (['"', '\''].into_iter().find_map(split_quoted))
                .unwrap_or_else(|| rest.split_once(' ').unwrap_or((rest, "")));
            pairs.push((words.rsplit(' ').next().unwrap_or_default(), value));
        }
        Attributes { pairs, line_number }
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.pairs.iter().find(|(own_key, _)| *own_key == key).map(|(_, value)| *value)
    }

    /// Iterates over the resources `list.NAME`, as names and values.
    pub fn iter_resources(&self, list: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let strip_list = move |key: &'a str| key.strip_prefix(list)?.strip_prefix('.');
        self.pairs.iter().filter_map(move |(key, value)| Some((strip_list(key)?, *value)))
    }

    /// Returns `None` if `key` is missing. `expected` describes the values that `parse` accepts.
    pub fn parse_value<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<Option<T>, ReadError> {
        let to_error = || self.build_error(key, &format!("is not {expected}"));
        self.get(key).map(|value| parse(value).ok_or_else(to_error)).transpose()
    }

    /// Returns `None` also for 0, which means that the event has not happened.
    pub fn parse_time(&self, key: &str) -> Result<Option<Time>, ReadError> {
        let parse = |text: &str| text.parse().ok().filter(|it| *it <= TraceBuilder::MAX_SECONDS);
        let seconds = self.parse_value(key, "a time in seconds since 1970", parse)?;
        Ok(seconds.filter(|seconds| *seconds > 0).map(Time))
    }

    pub fn build_error(&self, key: &str, cause: &str) -> ReadError {
        let value = self.get(key).unwrap_or_default();
        ReadError::at_line(self.line_number, format!("{key}: {value:?} {cause}"))
    }
}
