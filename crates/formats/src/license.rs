//! License lists, as in `sbatch --licenses` and the `Licenses=` of `slurm.conf`.

use std::collections::BTreeMap;

use slotwise_core::Name;
use slotwise_core::policy::is_valid_license_name;

const ITEM_SEPARATORS: [char; 2] = [',', ';'];
/// Slurm's separator is `:`. Old releases used `*`, and TRES lists use `=`.
const COUNT_SEPARATORS: [char; 3] = [':', '*', '='];
const ALTERNATIVE_SEPARATOR: char = '|';

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} is not a license such as matlab, matlab:2 or ansys@server:2")]
    Syntax(String),
    #[error(
        "{0:?} lists alternative licenses with \"|\", which is not supported: name one of them"
    )]
    Alternatives(String),
    #[error("the count of license {0:?} is above {max}", max = u32::MAX)]
    CountTooLarge(String),
}

/// Parses `matlab,ansys@server:2`. The default count is 1, and the counts of a repeated name are
/// summed. Names are case-sensitive.
pub fn parse_list(list: &str) -> Result<BTreeMap<Name, u32>, Error> {
    if list.contains(ALTERNATIVE_SEPARATOR) {
        return Err(Error::Alternatives(list.to_owned()));
    }
    let mut licenses: BTreeMap<Name, u32> = BTreeMap::new();
    let items = list.split(ITEM_SEPARATORS).map(str::trim);
    for item in items.filter(|item| !matches!(*item, "" | "(null)")) {
        let (name, count) = item.split_once(COUNT_SEPARATORS).unwrap_or((item, "1"));
        if !is_valid_license_name(name)
            || count.is_empty()
            || !count.bytes().all(|it| it.is_ascii_digit())
        {
            return Err(Error::Syntax(item.to_owned()));
        }
        let total = licenses.entry(name.into()).or_default();
        let sum = count.parse().ok().and_then(|count| total.checked_add(count));
        *total = sum.ok_or_else(|| Error::CountTooLarge(name.to_owned()))?;
    }
    Ok(licenses)
}

/// Formats as `ansys@server:2,matlab:1`.
pub fn format_list(licenses: &BTreeMap<Name, u32>) -> String {
    licenses.iter().map(|(name, count)| format!("{name}:{count}")).collect::<Vec<_>>().join(",")
}

/// Finds the license in `declared` that Slurm's database calls `name`. The database stores names in
/// lowercase, so letter case is ignored unless there is an exact match.
pub fn find_declared<'a>(declared: &'a BTreeMap<Name, u32>, name: &str) -> Option<(&'a Name, u32)> {
    let find_ignoring_case = || declared.iter().find(|(it, _)| it.eq_ignore_ascii_case(name));
    declared.get_key_value(name).or_else(find_ignoring_case).map(|(name, total)| (name, *total))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_every_separator_and_sums_repeated_names() {
        let normalize = |list| format_list(&parse_list(list).unwrap());
        assert_eq!(normalize("b,a:2;c*3, a@db:2,a=5,A,none:0,"), "A:1,a:7,a@db:2,b:1,c:3,none:0");
        assert_eq!([normalize(""), normalize("(null)")], ["", ""]);
    }

    #[test]
    fn errors_name_the_item_and_the_cause() {
        for item in ["a:", ":2", "a:-1", "a:1K", "a:b:2", "a b", "a:1.5"] {
            assert_eq!(parse_list(&format!("ok,{item}")), Err(Error::Syntax(item.into())));
        }
        assert_eq!(parse_list("a:2|b"), Err(Error::Alternatives("a:2|b".into())));
        for list in ["a:4294967296", "a:4294967295,a"] {
            assert_eq!(parse_list(list), Err(Error::CountTooLarge("a".into())));
        }
    }

    #[test]
    fn declared_name_matches_exactly_or_else_in_any_case() {
        let declared = parse_list("MatLab:4,ANSYS:1,ansys:2").unwrap();
        let find = |name| find_declared(&declared, name).map(|(name, total)| (&**name, total));
        assert_eq!(
            ["matlab", "ansys", "other"].map(find),
            [Some(("MatLab", 4)), Some(("ansys", 2)), None]
        );
    }
}
