//! The syntax shared by Slurm's configuration files: `Key=value` pairs, comments, line
//! continuations and includes.

use std::path::{Path, PathBuf};

use std::{fmt, fs, io};

use crate::{ReadError, text};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_FILES: usize = 1000;

/// One logical line. Keys are case-insensitive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    pub path: Option<PathBuf>,
    pub number: Option<u64>,
    pub pairs: Vec<(String, String)>,
}

impl Line {
    pub fn parse(text: &str) -> Result<Line, ReadError> {
        let mut pairs = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let (key, after) = rest.split_once('=').unwrap_or(("", rest));
            let key = key.trim_end();
            if key.is_empty() || key.contains(char::is_whitespace) {
                let word = rest.split_whitespace().next().unwrap_or_default();
                return Err(ReadError::new(format!("expected Key=value, and found {word:?}")));
            }
            let (value, after) = split_value(after)?;
            pairs.push((key.to_owned(), value.to_owned()));
            rest = after.trim_start();
        }
        Ok(Line { pairs, ..Line::default() })
    }

    /// Returns the first value if the first key is `leading_key`.
    pub fn get_leading_value(&self, leading_key: &str) -> Option<&str> {
        let (key, value) = self.pairs.first()?;
        key.eq_ignore_ascii_case(leading_key).then_some(value)
    }

    /// Returns the last value whose key is any of the aliases in `keys`.
    pub fn get_any(&self, keys: &[&str]) -> Option<&str> {
        let is_requested =
            |key: &str| keys.iter().any(|requested| key.eq_ignore_ascii_case(requested));
        self.pairs.iter().rfind(|(key, _)| is_requested(key)).map(|(_, value)| &**value)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.get_any(&[key])
    }

    /// Returns the items of a comma-separated value such as `a,b,c`.
    pub fn get_list(&self, key: &str) -> impl Iterator<Item = &str> {
        self.get(key).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn is_yes(&self, key: &str) -> bool {
        let is_yes = |value: &str| {
            ["yes", "true", "1", "up"].iter().any(|yes| value.eq_ignore_ascii_case(yes))
        };
        self.get(key).is_some_and(is_yes)
    }

    /// Parses the value of `key` with `parse`. An error names the file, the line and the key.
    pub fn parse_value<T, E: fmt::Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ReadError> {
        self.get(key)
            .map(parse)
            .transpose()
            .map_err(|cause| self.build_error(format!("{key}: {cause}")))
    }

    /// Like [`Line::parse_value`], with `None` for `UNLIMITED` and `INFINITE`.
    pub fn parse_limit<T, E: fmt::Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ReadError> {
        let is_unlimited =
            |value: &str| ["UNLIMITED", "INFINITE"].iter().any(|it| value.eq_ignore_ascii_case(it));
        if self.get(key).is_some_and(is_unlimited) {
            Ok(None)
        } else {
            self.parse_value(key, parse)
        }
    }

    /// As in Slurm, the suffix `k` multiplies by 1024. `None` if the key is unset or unlimited.
    pub fn parse_number<T: TryFrom<u64>>(&self, key: &str) -> Result<Option<T>, ReadError> {
        self.parse_limit(key, |value| {
            let (digits, factor) =
                value.strip_suffix(['k', 'K']).map_or((value, 1), |it| (it, 1024));
            let number = digits.parse::<u64>().ok().and_then(|it| it.checked_mul(factor));
            let number = number.and_then(|it| it.try_into().ok());
            number.ok_or_else(|| format!("{value:?} is not a whole number in range"))
        })
    }

    pub fn build_error(&self, cause: impl fmt::Display) -> ReadError {
        ReadError { path: self.path.clone(), line: self.number, cause: cause.to_string() }
    }

    /// Adds the pairs of `defaults` whose keys this line does not set.
    pub(super) fn with_defaults(mut self, defaults: &Line) -> Line {
        let inherited = defaults.pairs.iter().skip(1).filter(|(key, _)| self.get(key).is_none());
        let inherited: Vec<_> = inherited.cloned().collect();
        let insert_index = self.pairs.len().min(1);
        self.pairs.splice(insert_index..insert_index, inherited);
        self
    }
}

/// Splits off the value that follows an equals sign.
fn split_value(text: &str) -> Result<(&str, &str), ReadError> {
    let trimmed = text.trim_start();
    if let Some(quoted) = trimmed.strip_prefix('"') {
        return quoted
            .split_once('"')
            .ok_or_else(|| ReadError::new("a quotation mark is not closed"));
    }
    let (word, rest) = trimmed.split_at(trimmed.find(char::is_whitespace).unwrap_or(trimmed.len()));
    let is_next_pair = trimmed.len() < text.len() && !rest.is_empty() && word.contains('=');
    Ok(if is_next_pair { ("", text) } else { (word, rest) })
}

/// Reads the lines of `path` and of the files that it includes, in order.
pub fn read_lines(path: &Path) -> Result<Vec<Line>, ReadError> {
    let mut reader = Reader::new(path);
    reader.add_file(path, 0)?;
    Ok(reader.lines)
}

/// Parses `text` into lines. Includes are resolved relative to the directory of `path`.
pub fn parse_lines(text: &str, path: &Path) -> Result<Vec<Line>, ReadError> {
    let mut reader = Reader::new(path);
    reader.add_text(text, path, 0)?;
    Ok(reader.lines)
}

/// Reads the `gres.conf` in the directory of `slurm_conf`, if there is one.
pub fn read_gres_conf_beside(slurm_conf: &Path) -> Result<Vec<Line>, ReadError> {
    let path = slurm_conf.with_file_name("gres.conf");
    if path.exists() { read_lines(&path) } else { Ok(Vec::new()) }
}

struct Reader {
    lines: Vec<Line>,
    file_count: usize,
    /// The directory of the first file.
    root_directory: PathBuf,
}

impl Reader {
    fn new(path: &Path) -> Reader {
        Reader { lines: Vec::new(), file_count: 0, root_directory: get_directory(path).to_owned() }
    }

    fn add_file(&mut self, path: &Path, depth: usize) -> Result<(), ReadError> {
        let text = text::read_config_file(path)?;
        self.file_count += 1;
        self.add_text(&text, path, depth)
    }

    fn add_text(&mut self, text: &str, path: &Path, depth: usize) -> Result<(), ReadError> {
        for (number, text) in split_logical_lines(text) {
            let location =
                Line { path: Some(path.to_owned()), number: Some(number), pairs: Vec::new() };
            match text.split_once(char::is_whitespace) {
                Some((word, pattern)) if word.eq_ignore_ascii_case("include") => {
                    for file in self
                        .resolve_include(pattern, path)
                        .map_err(|error| location.build_error(error))?
                    {
                        if depth >= MAX_INCLUDE_DEPTH || self.file_count >= MAX_FILES {
                            return Err(location.build_error(format!(
                                "includes form a loop, nest more than {MAX_INCLUDE_DEPTH} deep or \
                                 name more than {MAX_FILES} files"
                            )));
                        }
                        self.add_file(&file, depth + 1)?;
                    }
                }
                _ => {
                    let pairs =
                        Line::parse(&text).map_err(|error| location.build_error(error))?.pairs;
                    self.lines.push(Line { pairs, ..location });
                }
            }
        }
        Ok(())
    }

    /// Returns the files that match an `Include` `pattern`. A configuration that was copied from its
    /// cluster has them elsewhere, so this also tries each trailing part of the path, longest first,
    /// under the directories of the first file and of `including_file`.
    fn resolve_include(
        &self,
        pattern: &str,
        including_file: &Path,
    ) -> Result<Vec<PathBuf>, String> {
        let cluster = self.lines.iter().rev().find_map(|line| line.get("ClusterName"));
        let pattern = pattern.trim().trim_matches('"').replace("%c", cluster.unwrap_or_default());
        let path = Path::new(&pattern);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let parts = Vec::from_iter(path.parent().into_iter().flat_map(Path::components));
        let suffixes = (0..=parts.len()).map(|start| PathBuf::from_iter(&parts[start..]));
        let bases = [&*self.root_directory, get_directory(including_file)];
        let mut directories = suffixes.flat_map(|suffix| bases.map(|base| base.join(&suffix)));
        let find_in = |directory: PathBuf| {
            let mut files = find_matching_files(&directory, &name).ok()?;
            // A wildcard that was meant for another directory must not match the file itself.
            let has_self = name.contains('*')
                && files
                    .extract_if(.., |it| {
                        it.file_name() == including_file.file_name()
                            && directory == get_directory(including_file)
                    })
                    .count()
                    > 0;
            (!has_self && !files.is_empty()).then_some(files)
        };
        directories.find_map(find_in).or_else(|| name.contains('*').then(Vec::new)).ok_or_else(|| {
            format!("the included file {pattern:?} was not found at that path or under this file's directory")
        })
    }
}

fn get_directory(file: &Path) -> &Path {
    file.parent().filter(|directory| *directory != Path::new("")).unwrap_or(Path::new("."))
}

/// Returns the files in `directory` that match `name`, in which one `*` is a wildcard.
fn find_matching_files(directory: &Path, name: &str) -> io::Result<Vec<PathBuf>> {
    let matches = |file_name: &str| match name.split_once('*') {
        Some((head, tail)) => file_name.strip_prefix(head).is_some_and(|rest| rest.ends_with(tail)),
        None => file_name == name,
    };
    let entries = fs::read_dir(directory)?.filter_map(Result::ok);
    let entries = entries.filter(|entry| matches(&entry.file_name().to_string_lossy()));
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

/// Joins continuation lines and strips comments. Returns each logical line with its first line
/// number.
fn split_logical_lines(text: &str) -> Vec<(u64, String)> {
    let mut lines: Vec<(u64, String)> = Vec::new();
    let mut is_continuation = false;
    for (number, raw) in (1..).zip(text.lines()) {
        let is_comment = |(index, _): &(usize, &str)| !raw[..*index].ends_with('\\');
        let end = raw.match_indices('#').find(is_comment).map_or(raw.len(), |(index, _)| index);
        let code = raw[..end].trim_end().replace("\\#", "#");
        let part = code.strip_suffix('\\').unwrap_or(&code);
        match lines.last_mut().filter(|_| is_continuation) {
            Some((_, line)) => line.push_str(part),
            None => lines.push((number, part.trim_start().to_owned())),
        }
        is_continuation = code.ends_with('\\');
    }
    lines.retain(|(_, line)| !line.trim().is_empty());
    lines
}
