//! Option tables. One table drives the command line, script directives, environment variables and
//! `--help`. As in `getopt_long`, any unique prefix selects a long option.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::str::FromStr;
use std::time::Duration;

use lexopt::Arg;
use slotwise_core::{Name, hostlist};
use slotwise_model::Bytes;

use crate::console::Console;
use crate::failure::Failure;

/// The error for an invalid option value.
pub type ValueError = Box<dyn Error>;

pub struct Opt<T> {
    pub spec: OptionSpec,
    pub help: &'static str,
    pub set: Setter<T>,
}

type Setter<T> = fn(&mut T, Value) -> Result<(), ValueError>;

/// Builds an option table. Each entry has an [`OptionSpec`], a help line, and an expression that
/// applies the value.
macro_rules! options {
    ($target:ident, $value:ident; $($spelling:literal, $help:literal => $action:expr;)*) => {
        &[$($crate::options::Opt {
            spec: $crate::options::OptionSpec($spelling),
            help: $help,
            set: |$target, $value| {
                let _ = (&$target, $value);
                let _ = $action;
                Ok(())
            },
        }),*]
    };
}

/// An option's names, value placeholder and environment variables, as in `-t --time=TIME
/// $TIMELIMIT`. An optional value is written `--nice[=N]`. A variable gets the command's prefix,
/// unless it starts with `SLURM_`. Of two variables, the later one wins.
#[derive(Clone, Copy)]
pub struct OptionSpec(pub &'static str);

impl OptionSpec {
    fn tokens(self) -> impl Iterator<Item = &'static str> {
        self.0.split(' ').filter_map(|word| word.split(['=', '[']).next())
    }

    fn long_names(self) -> impl Iterator<Item = &'static str> {
        self.tokens().filter_map(|word| word.strip_prefix("--"))
    }

    fn has_short(self, letter: char) -> bool {
        self.tokens().any(|word| word.chars().eq(['-', letter]))
    }

    fn iter_variables(self, prefix: &str) -> impl Iterator<Item = String> {
        let names = self.tokens().filter_map(|word| word.strip_prefix('$'));
        names.map(move |name| {
            format!("{}{name}", if name.starts_with("SLURM_") { "" } else { prefix })
        })
    }

    /// Returns the name used in messages: the first long name, or else the first name.
    fn name(self) -> &'static str {
        let long = self.tokens().find(|word| word.starts_with("--"));
        long.or(self.tokens().next()).unwrap_or_default()
    }

    fn takes_value(self) -> bool {
        self.0.contains('=')
    }

    fn requires_value(self) -> bool {
        self.takes_value() && !self.0.contains("[=")
    }
}

/// An option's value. Empty for a flag.
#[derive(Clone, Copy)]
pub struct Value<'a>(pub &'a OsStr);

impl Value<'_> {
    pub fn to_text(self) -> String {
        self.0.to_string_lossy().into_owned()
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn to_bytes(self) -> Bytes {
        self.0.to_owned().into()
    }

    /// Returns `None` for an empty value, which script templates produce for unset parameters.
    pub fn to_name(self) -> Option<Name> {
        (!self.is_empty()).then(|| self.to_text().into())
    }

    /// Splits at commas and drops empty items.
    pub fn parse_names(self) -> Vec<Name> {
        self.to_text().split(',').filter(|item| !item.is_empty()).map(Name::from).collect()
    }

    /// Like `parse_names`, but rejects an empty list, so that an unset shell variable cannot widen
    /// the filter of a destructive command.
    pub fn parse_nonempty_names(self) -> Result<Vec<Name>, ValueError> {
        Ok(Some(self.parse_names()).filter(|names| !names.is_empty()).ok_or("the list is empty")?)
    }

    pub fn parse_hostlist(self) -> Result<Vec<Name>, ValueError> {
        Ok(hostlist::expand(&self.to_text())?)
    }

    pub fn parse_number<N: FromStr>(self) -> Result<N, ValueError> {
        let text = self.to_text();
        Ok(text.trim().parse().map_err(|_| format!("{text:?} is not a whole number in range"))?)
    }

    /// Parses a positive integer.
    pub fn parse_count(self) -> Result<u32, ValueError> {
        Ok(self
            .parse_number()
            .map(|count| (count > 0).then_some(count))?
            .ok_or("the value must be at least 1")?)
    }

    pub fn parse_seconds(self) -> Result<Duration, ValueError> {
        Ok(Duration::from_secs(self.parse_count()?.into()))
    }

    /// Looks up the value in `choices`, ignoring case.
    pub fn parse_choice<C: Copy>(self, choices: &[(&str, C)]) -> Result<C, ValueError> {
        let found = choices.iter().find(|(word, _)| self.0.eq_ignore_ascii_case(word));
        let valid_choices = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
        Ok(found
            .ok_or_else(|| format!("{:?} is not one of {}", self.to_text(), valid_choices()))?
            .1)
    }

    /// Parses a boolean. An empty value is `true`.
    pub fn parse_bool(self) -> Result<bool, ValueError> {
        let choices =
            [("yes", true), ("y", true), ("1", true), ("no", false), ("n", false), ("0", false)];
        if self.is_empty() { Ok(true) } else { self.parse_choice(&choices) }
    }
}

/// The spec of an option that is rejected, and the reason.
pub type Unsupported = (&'static str, &'static str);

enum Behavior<T> {
    Set(Setter<T>),
    Ignore,
    Reject(&'static str),
}

/// One occurrence of an option, with its value.
pub struct ParsedOption<T> {
    spec: OptionSpec,
    behavior: Behavior<T>,
    value: OsString,
    /// The environment variable that set the option, if any.
    variable: Option<String>,
}

impl<T> ParsedOption<T> {
    pub fn name(&self) -> &'static str {
        self.spec.name()
    }

    /// Returns `None` for a flag.
    pub fn value(&self) -> Option<Value<'_>> {
        self.spec.takes_value().then_some(Value(&self.value))
    }

    pub fn is_in(&self, table: &[Opt<T>]) -> bool {
        table.iter().any(|option| option.spec.0 == self.spec.0)
    }

    pub fn apply(&self, target: &mut T, warnings: &mut Vec<String>) -> Result<(), Failure> {
        let origin = self.variable.as_ref().map(|variable| format!(" (from {variable})"));
        let name = format!("{}{}", self.name(), origin.unwrap_or_default());
        match self.behavior {
            Behavior::Set(set) => set(target, Value(&self.value)).map_err(|cause| {
                Failure::InvalidValue(format!("Invalid {name} specification: {cause}"))
            }),
            Behavior::Reject(reason) => {
                Err(Failure::InvalidValue(format!("{name} is not supported: {reason}")))
            }
            Behavior::Ignore => {
                let warning = format!("{name} has no effect here");
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
                Ok(())
            }
        }
    }
}

/// The options and operands that a command accepts.
pub struct Syntax<T: 'static> {
    pub usage: &'static str,
    pub tables: &'static [&'static [Opt<T>]],
    /// Options that are accepted with a warning that they have no effect.
    pub ignored: &'static [&'static [&'static str]],
    /// Options that are rejected, because ignoring them would change the result.
    pub unsupported: &'static [&'static [Unsupported]],
    /// Whether the first operand ends option parsing, because the remaining arguments belong to a
    /// script or program.
    pub stops_at_operand: bool,
}

pub struct ParsedArgs<T> {
    pub settings: Vec<ParsedOption<T>>,
    pub operands: Vec<OsString>,
}

impl<T> Syntax<T> {
    pub const fn new(usage: &'static str, tables: &'static [&'static [Opt<T>]]) -> Syntax<T> {
        Syntax { usage, tables, ignored: &[], unsupported: &[], stops_at_operand: false }
    }

    pub const fn with_ignored(self, ignored: &'static [&'static [&'static str]]) -> Syntax<T> {
        Syntax { ignored, ..self }
    }

    pub const fn with_unsupported(
        self,
        unsupported: &'static [&'static [Unsupported]],
    ) -> Syntax<T> {
        Syntax { unsupported, ..self }
    }

    pub const fn with_trailing_command(self) -> Syntax<T> {
        Syntax { stops_at_operand: true, ..self }
    }

    /// Applies the environment variables prefixed with the command name, then `args`. Returns the
    /// options and the operands.
    pub fn parse(&self, args: Vec<OsString>, console: &Console) -> Result<(T, Vec<String>), Failure>
    where
        T: Default,
    {
        let ParsedArgs { settings, operands } = self.scan(args)?;
        let variables = self.scan_environment(&format!("{}_", console.name.to_ascii_uppercase()));
        let (mut target, mut warnings) = (T::default(), Vec::new());
        for setting in variables.iter().chain(&settings) {
            setting.apply(&mut target, &mut warnings)?;
        }
        console.print_warnings(&warnings);
        Ok((target, operands.iter().map(|word| Value(word).to_text()).collect()))
    }

    /// Like `parse`, but fails if there are operands.
    pub fn parse_without_operands(
        &self,
        args: Vec<OsString>,
        console: &Console,
    ) -> Result<T, Failure>
    where
        T: Default,
    {
        match self.parse(args, console)? {
            (target, operands) if operands.is_empty() => Ok(target),
            (_, operands) => Err(Failure::Usage(format!("unexpected argument '{}'", operands[0]))),
        }
    }

    pub fn scan(&self, args: Vec<OsString>) -> Result<ParsedArgs<T>, Failure> {
        let mut parser = lexopt::Parser::from_args(args);
        let mut scanned = ParsedArgs { settings: Vec::new(), operands: Vec::new() };
        while let Some(arg) = parser.next().map_err(Failure::usage)? {
            let (spec, behavior) = match arg {
                Arg::Short(letter) => self.find_short(letter)?,
                Arg::Long(name) => self.find_long(name)?,
                Arg::Value(operand) => {
                    scanned.operands.push(operand);
                    if self.stops_at_operand {
                        scanned.operands.extend(parser.raw_args().map_err(Failure::usage)?);
                    }
                    continue;
                }
            };
            let missing =
                |_| Failure::Usage(format!("option '{}' requires an argument", spec.name()));
            let value = match spec.takes_value() {
                true if spec.requires_value() => parser.value().map_err(missing)?,
                true => parser.optional_value().unwrap_or_default(),
                false => OsString::new(),
            };
            scanned.settings.push(ParsedOption { spec, behavior, value, variable: None });
        }
        Ok(scanned)
    }

    /// Returns the options set by environment variables whose names start with `prefix`.
    pub fn scan_environment(&self, prefix: &str) -> Vec<ParsedOption<T>> {
        let read_option = |(spec, behavior): Entry<T>| {
            let read_variable = |name: String| Some((std::env::var_os(&name)?, Some(name)));
            let (value, variable) = spec.iter_variables(prefix).filter_map(read_variable).last()?;
            let is_disabled =
                !spec.takes_value() && Value(&value).parse_bool().is_ok_and(|yes| !yes);
            (!is_disabled).then_some(ParsedOption { spec, behavior, value, variable })
        };
        self.iter_entries().filter_map(read_option).collect()
    }

    fn iter_entries(&self) -> impl Iterator<Item = Entry<T>> {
        let supported = self.tables.iter().copied().flatten();
        let ignored = self.ignored.iter().copied().flatten();
        let unsupported = self.unsupported.iter().copied().flatten();
        (supported.map(|option| (option.spec, Behavior::Set(option.set))))
            .chain(ignored.map(|spec| (OptionSpec(spec), Behavior::Ignore)))
            .chain(unsupported.map(|(spec, reason)| (OptionSpec(spec), Behavior::Reject(reason))))
    }

    fn find_short(&self, letter: char) -> Result<Entry<T>, Failure> {
        self.iter_entries().find(|(spec, _)| spec.has_short(letter)).ok_or_else(|| match letter {
            'h' => self.build_help(),
            'V' => Failure::Version,
            _ => Failure::Usage(format!("invalid option -- '{letter}'")),
        })
    }

    fn find_long(&self, name: &str) -> Result<Entry<T>, Failure> {
        if let Some(exact) =
            self.iter_entries().find(|(spec, _)| spec.long_names().any(|n| n == name))
        {
            return Ok(exact);
        }
        let completion = |spec: OptionSpec| spec.long_names().find(|long| long.starts_with(name));
        let mut candidates: Vec<(&str, Entry<T>)> =
            self.iter_entries().filter_map(|entry| Some((completion(entry.0)?, entry))).collect();
        match (name, candidates.len()) {
            ("help" | "usage", _) => Err(self.build_help()),
            ("version", _) => Err(Failure::Version),
            (_, 0) if "help".starts_with(name) || "usage".starts_with(name) => {
                Err(self.build_help())
            }
            (_, 0) if "version".starts_with(name) => Err(Failure::Version),
            (_, 0) => Err(Failure::Usage(format!("unrecognized option '--{name}'"))),
            (_, 1) => Ok(candidates.remove(0).1),
            _ => {
                let possibilities: String =
                    candidates.iter().map(|(long, _)| format!(" '--{long}'")).collect();
                Err(Failure::Usage(format!(
                    "option '--{name}' is ambiguous; possibilities:{possibilities}"
                )))
            }
        }
    }

    fn build_help(&self) -> Failure {
        let mut text = format!("Usage: {}\n", self.usage);
        for Opt { spec, help, .. } in self.tables.iter().copied().flatten() {
            let names: Vec<&str> = spec.0.split(' ').filter(|w| !w.starts_with('$')).collect();
            let _ = write!(text, "\n  {:<34} {help}", names.join(", "));
        }
        let ignored = self.ignored.iter().copied().flatten().copied();
        let unsupported = self.unsupported.iter().copied().flatten().map(|(spec, _)| *spec);
        let sections: [(_, Vec<_>); 2] = [
            ("Accepted, with a warning that they have no effect", ignored.collect()),
            ("Not supported", unsupported.collect()),
        ];
        for (heading, specs) in sections.iter().filter(|(_, specs)| !specs.is_empty()) {
            let names: Vec<&str> = specs.iter().map(|spec| OptionSpec(spec).name()).collect();
            text += &format!("\n\n{heading}:");
            names.chunks(5).for_each(|names| text += &format!("\n  {}", names.join(" ")));
        }
        Failure::Help(text)
    }
}

type Entry<T> = (OptionSpec, Behavior<T>);

/// Applies a `Key=value` argument such as `TimeLimit=30` to `target`. The specs in `table` are bare
/// keys, matched ignoring case. Returns whether `table` contains the key.
pub fn apply_keyword<T>(table: &[Opt<T>], word: &str, target: &mut T) -> Result<bool, String> {
    let (key, value) = word.split_once('=').unwrap_or((word, ""));
    let is_key = |option: &&Opt<T>| option.spec.tokens().any(|w| w.eq_ignore_ascii_case(key));
    let Some(option) = table.iter().find(is_key) else { return Ok(false) };
    let invalid = |cause| format!("Invalid {} value: {cause}", option.spec.name());
    (option.set)(target, Value(value.as_ref())).map(|()| true).map_err(invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPTIONS: &[Opt<Vec<String>>] = options! { parsed, value;
        "-a --all", "" => parsed.push("all".into());
        "-t --time=TIME", "" => parsed.push(format!("time {}", value.to_text()));
        "--time-min=TIME", "" => parsed.push(format!("min {}", value.parse_count()?));
        "--nice[=N]", "" => parsed.push(format!("nice {}", value.to_text()));
        "--nodes --node-count=N", "" => parsed.push(format!("nodes {}", value.to_text()));
    };
    const SYNTAX: Syntax<Vec<String>> = Syntax::new("test", &[OPTIONS])
        .with_ignored(&[&["--hint=HINT"]])
        .with_unsupported(&[&[("--uid=USER", "use sudo")]])
        .with_trailing_command();

    fn parse_line(line: &str) -> String {
        let mut parsed = Vec::new();
        let mut parse = || {
            let scanned = SYNTAX.scan(line.split(' ').map(OsString::from).collect())?;
            let mut warnings = Vec::new();
            for setting in &scanned.settings {
                setting.apply(&mut parsed, &mut warnings)?;
            }
            parsed
                .extend(scanned.operands.iter().map(|word| Value(word).to_text()).chain(warnings));
            Ok(parsed.join("; "))
        };
        parse().unwrap_or_else(|failure: Failure| failure.to_string())
    }

    #[test]
    fn follows_getopt_long() {
        assert_eq!(
            parse_line("-at5 -t -1 --time=7 --time 8"),
            "all; time 5; time -1; time 7; time 8"
        );
        assert_eq!(parse_line("--al --time- 3 --nod 2"), "all; min 3; nodes 2");
        assert_eq!(parse_line("--nice=3 --nice job.sh -a"), "nice 3; nice ; job.sh; -a");
        assert_eq!(parse_line("--hint x --hint=y"), "--hint has no effect here");
    }

    #[test]
    fn errors_name_the_invalid_option() {
        let ambiguous = "option '--ti' is ambiguous; possibilities: '--time' '--time-min'";
        assert_eq!(parse_line("--ti 5"), ambiguous);
        assert_eq!(parse_line("--frob"), "unrecognized option '--frob'");
        assert_eq!(parse_line("--uid ann"), "--uid is not supported: use sudo");
        assert_eq!(parse_line("-Z"), "invalid option -- 'Z'");
        assert_eq!(parse_line("-t"), "option '--time' requires an argument");
        assert_eq!(
            parse_line("--time-min=0"),
            "Invalid --time-min specification: the value must be at least 1"
        );
    }
}
