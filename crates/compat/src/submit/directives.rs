//! Finds the `#SBATCH` or `#PBS` directives at the top of a script, and warns about malformed or
//! misplaced ones.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use slotwise_model::Dialect;

use super::job_options::JobOptions;
use super::script::Script;
use crate::failure::Failure;
use crate::options::{ParsedArgs, Syntax, Value};

/// Maximum number of warnings per script.
const MAX_WARNINGS: usize = 10;

pub struct Directives<'a> {
    script: &'a Script,
    dialect: Dialect,
    /// The line number of each directive, and the text after its marker.
    pub lines: Vec<(usize, &'a [u8])>,
    warnings: Vec<String>,
}

impl<'a> Directives<'a> {
    pub fn from_script(script: &'a Script, marker: &str, dialect: Dialect) -> Directives<'a> {
        let mut directives =
            Directives { script, dialect, lines: Vec::new(), warnings: Vec::new() };
        let mut first_command = None;
        for (number, line) in (1..).zip(script.text.split(|byte| *byte == b'\n')) {
            let trimmed = line.trim_ascii_start();
            let cause = match (line.strip_prefix(marker.as_bytes()), first_command) {
                (Some(rest), None) => {
                    directives.lines.push((number, rest));
                    continue;
                }
                (Some(_), Some(first)) => format!("it follows the first command, on line {first}"),
                (None, None) if trimmed.starts_with(marker.as_bytes()) => "it is indented".into(),
                (None, None) if is_misspelled_directive(trimmed, marker) => {
                    format!("it must begin with {marker}")
                }
                _ if trimmed.is_empty() || trimmed.starts_with(b"#") => continue,
                // A here-document may contain another job's script, so stop scanning.
                _ if trimmed.windows(2).any(|pair| pair == b"<<") => break,
                _ => {
                    first_command.get_or_insert(number);
                    continue;
                }
            };
            directives.add_warning(number, format!("this directive is ignored, because {cause}"));
        }
        directives
    }

    pub fn apply(
        mut self,
        syntax: &Syntax<JobOptions>,
        options: &mut JobOptions,
    ) -> Result<(), Failure> {
        for (number, line) in std::mem::take(&mut self.lines) {
            let location = format!("{} line {number}", self.script.origin);
            let words = split_words(line, self.dialect)
                .map_err(|cause| Failure::Usage(format!("{location}: {cause}")))?;
            if let Some(word) =
                words.iter().find(|word| has_shell_expansion(word.as_encoded_bytes()))
            {
                let word = Value(word).to_text();
                self.add_warning(
                    number,
                    format!("{word} is taken literally: no shell expands a directive"),
                );
            }
            let applied = syntax.scan(words).and_then(|ParsedArgs { settings, operands }| {
                if let Some(word) = operands.first() {
                    let word = Value(word).to_text();
                    return Err(Failure::Usage(format!(
                        "Invalid directive found in batch script: {word}"
                    )));
                }
                settings.iter().try_for_each(|setting| options.apply_one(setting))
            });
            applied.map_err(|failure| match failure {
                Failure::Usage(cause) => Failure::Usage(format!("{location}: {cause}")),
                Failure::InvalidValue(cause) => {
                    Failure::InvalidValue(format!("{location}: {cause}"))
                }
                _ => Failure::Usage(format!("{location}: this option belongs on the command line")),
            })?;
        }
        options.warnings.append(&mut self.warnings);
        options.shape.finish_source()
    }

    fn add_warning(&mut self, line: usize, text: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(format!("{} line {line}: {text}", self.script.origin));
        }
    }
}

/// Detects lines such as `# SBATCH -N 1`, `#sbatch -N 1`, `#BATCH -N 1` and `#SBTACH -N 1`. A
/// second `#` marks a directive that was commented out on purpose.
fn is_misspelled_directive(line: &[u8], marker: &str) -> bool {
    let Some(comment) = line.strip_prefix(b"#") else { return false };
    let mut words = comment.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let (Some(word), Some([b'-', ..])) = (words.next(), words.next()) else { return false };
    let name = marker.trim_start_matches('#').as_bytes();
    if !comment.starts_with(word) {
        return word == name;
    }
    let word = word.to_ascii_uppercase();
    let common_letter_count = name.iter().filter(|letter| word.contains(letter)).count();
    word[0] != b'#' && common_letter_count + 1 >= name.len().max(word.len())
}

fn has_shell_expansion(word: &[u8]) -> bool {
    let is_variable = |pair: &[u8]| {
        pair[0] == b'$' && (pair[1].is_ascii_alphabetic() || b"{(_".contains(&pair[1]))
    };
    let has_tilde = word.starts_with(b"~/") || word.windows(3).any(|window| window == b"=~/");
    !word.starts_with(b"--wrap") && (has_tilde || word.windows(2).any(is_variable))
}

/// Splits `line` at whitespace. Quotes and backslashes escape, and an unquoted `#` starts a
/// comment. PBS's options take lists of `NAME=value`, so in that dialect the quotes of such a value
/// stay in the word, for the parser of the list.
fn split_words(line: &[u8], dialect: Dialect) -> Result<Vec<OsString>, String> {
    let mut words: Vec<Vec<u8>> = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let (mut quote, mut keeps_quote) = (None, false);
    let mut bytes = line.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => word.get_or_insert_default().extend(bytes.next()),
            (_, Some(open)) if byte == open => {
                quote = None;
                word.get_or_insert_default().extend(keeps_quote.then_some(byte));
            }
            (b'"' | b'\'', None) => {
                let word = word.get_or_insert_default();
                keeps_quote = dialect == Dialect::Pbs && word.ends_with(b"=");
                quote = Some(byte);
                word.extend(keeps_quote.then_some(byte));
            }
            (b'#', None) => break,
            (_, None) if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    match quote {
        Some(open) => Err(format!("the quote {} is not closed", char::from(open))),
        None => Ok(words.into_iter().chain(word).map(OsString::from_vec).collect()),
    }
}
