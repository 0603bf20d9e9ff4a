//! What the subcommands of `scontrol` share: their output, and the parsing of their arguments.

use std::fmt::Display;

use slotwise_model::escape_control_characters;

use crate::console::Console;
use crate::failure::Failure;
use crate::options::{Opt, apply_keyword};

pub struct Session<'a> {
    pub console: &'a mut Console,
    pub one_line: bool,
    pub quiet: bool,
    pub details: bool,
}

impl Session<'_> {
    /// Prints `text` unless `--quiet` is set.
    pub fn print_remark(&mut self, text: impl Display) -> Result<(), Failure> {
        if self.quiet { Ok(()) } else { self.console.print_line(text) }
    }

    /// Prints one record, given as lines of `Key=value` pairs.
    pub fn print_record(&mut self, lines: &[String]) -> Result<(), Failure> {
        let lines: Vec<_> = lines.iter().map(|line| escape_control_characters(line)).collect();
        match self.one_line {
            true => self.console.print_line(lines.join(" ")),
            false => self.console.print_line(lines.join("\n   ") + "\n"),
        }
    }
}

pub fn is_abbreviation(word: &str, name: &str, min_length: usize) -> bool {
    word.len() >= min_length
        && name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
}

/// Parses arguments such as `TimeLimit=30`. An unknown key aborts the whole change.
pub fn parse_keywords<T: Default>(table: &[Opt<T>], args: &[String]) -> Result<T, Failure> {
    let mut target = T::default();
    for word in args {
        if !apply_keyword(table, word, &mut target).map_err(Failure::Error)? {
            let text =
                format!("Update of this parameter is not supported: {word}\nRequest aborted");
            return Err(Failure::Verbatim(text));
        }
    }
    Ok(target)
}
