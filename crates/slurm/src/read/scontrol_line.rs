//! One record of `scontrol show` for nodes, partitions or reservations.

use std::str::FromStr;

use slotwise_core::{Name, hostlist};

use super::values::non_null;

/// A record on one line. Its free text is written only by admins and comes last.
#[derive(Clone, Copy)]
pub struct ScontrolLine<'a>(pub &'a str);

impl<'a> ScontrolLine<'a> {
    pub fn parse_all(text: &'a str, first_key: &'a str) -> impl Iterator<Item = ScontrolLine<'a>> {
        text.lines().filter(move |line| line.starts_with(first_key)).map(ScontrolLine)
    }

    /// The value of every occurrence of `key`.
    pub fn get_all(self, key: &str) -> impl Iterator<Item = &'a str> {
        self.0.split(' ').filter_map(move |word| word.strip_prefix(key)?.strip_prefix('='))
    }

    pub fn get(self, key: &str) -> &'a str {
        self.get_all(key).next().and_then(non_null).unwrap_or_default()
    }

    pub fn get_number<T: FromStr>(self, key: &str) -> Option<T> {
        self.get(key).parse().ok()
    }

    pub fn get_items(self, key: &str) -> impl Iterator<Item = &'a str> {
        self.get(key).split_terminator(',')
    }

    pub fn get_nodes(self) -> Vec<Name> {
        hostlist::expand(self.get("Nodes")).unwrap_or_default()
    }
}
