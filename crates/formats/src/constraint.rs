//! Node feature constraints, as in `(a100|h100)&nvlink`.

use slotwise_core::Constraint;

const MAX_DEPTH: usize = 16;
const OPERATORS: [char; 7] = ['&', ',', '|', '(', ')', '[', ']'];

/// Parses a constraint. As in Slurm, `&` and `|` are left-associative with equal precedence.
/// Brackets group like parentheses, and a feature with a count (`a100*2`) is required on every
/// node.
pub fn parse(text: &str) -> Result<Constraint, String> {
    let mut rest = text.trim();
    let constraint = parse_expression(&mut rest, 0).filter(|_| rest.is_empty());
    constraint.ok_or_else(|| {
        format!("{text:?} is not a condition such as (a100|h100)&nvlink, at most {MAX_DEPTH} deep")
    })
}

fn parse_expression(rest: &mut &str, mut depth: usize) -> Option<Constraint> {
    let mut expression = parse_term(rest, depth)?;
    while let Some(after_operator) = rest.strip_prefix(['&', ',', '|']) {
        let is_or = rest.starts_with('|');
        *rest = after_operator;
        let next = parse_term(rest, depth)?;
        match (&mut expression, is_or) {
            (Constraint::AnyOf(parts), true) | (Constraint::AllOf(parts), false) => {
                parts.push(next)
            }
            (_, true) => {
                (expression, depth) = (Constraint::AnyOf(vec![expression, next]), depth + 1)
            }
            (_, false) => {
                (expression, depth) = (Constraint::AllOf(vec![expression, next]), depth + 1)
            }
        }
    }
    Some(expression)
}

fn parse_term(rest: &mut &str, depth: usize) -> Option<Constraint> {
    *rest = (depth < MAX_DEPTH).then(|| rest.trim_start())?;
    let mut group = None;
    if let Some(inner) = rest.strip_prefix(['(', '[']) {
        let closing = if rest.starts_with('(') { ')' } else { ']' };
        *rest = inner;
        group = Some(parse_expression(rest, depth + 1)?);
        *rest = rest.strip_prefix(closing)?;
    }
    let token;
    (token, *rest) = rest.split_at(rest.find(OPERATORS).unwrap_or(rest.len()));
    let (name, count) = token.trim().split_once('*').unwrap_or((token.trim(), "1"));
    count.parse::<u32>().ok()?;
    match (group, name) {
        (group, "") => group,
        (None, name) => Some(Constraint::Feature(name.into())),
        (Some(_), _) => None,
    }
}

pub fn format_constraint(constraint: &Constraint) -> String {
    let format_operand = |format_operand: &Constraint| match format_operand {
        Constraint::Feature(name) => name.to_string(),
        group => format!("({})", format_constraint(group)),
    };
    match constraint {
        Constraint::Feature(_) => format_operand(constraint),
        Constraint::AllOf(parts) => parts.iter().map(format_operand).collect::<Vec<_>>().join("&"),
        Constraint::AnyOf(parts) => parts.iter().map(format_operand).collect::<Vec<_>>().join("|"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_are_left_associative() {
        let cases = [
            ("a|b|c", "a|b|c"),
            ("a|b&c", "(a|b)&c"),
            ("a, (b | c)", "a&(b|c)"),
            ("[v100]", "v100"),
            ("[(a&b)*2&c*1]", "a&b&c"),
        ];
        for (text, expected) in cases {
            assert_eq!(format_constraint(&parse(text).unwrap()), expected);
        }
    }

    #[test]
    fn rejects_malformed_or_deeply_nested_constraints() {
        let nested = format!("{}a{}", "(".repeat(100_000), ")".repeat(100_000));
        for text in ["", "a&", "(a", "[a)", "(a)b", "a*x", &nested, &("a&b|".repeat(50) + "c")] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
