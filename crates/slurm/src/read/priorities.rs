//! The priorities that an admin has set. Only `sprio` tells them from computed ones: it shows no
//! factor for them.

use std::collections::HashMap;

use slotwise_core::JobId;

use super::config::Config;
use crate::Error;
use crate::command::{build_command, capture_output};

/// Exceeds every priority, of Slurm and of the core.
const PRIORITY_RANGE: f64 = (1u64 << 32) as f64;

const FORMAT: &str = "--format=%i %Y %a %b %f %j %p %q %S %N %t";
const SITE_FACTOR_COLUMN: usize = 8;

/// Returns the fixed priority in the core of each pending job whose priority an admin has set, by
/// raw id. The two scales are unrelated, so such a job goes before all others if its priority is
/// above the median of the computed ones, and otherwise after them.
pub fn query_fixed_priorities(config: &Config) -> Result<HashMap<JobId, f64>, Error> {
    let mut sprio = build_command("sprio");
    sprio.args(["--local", "--noheader", FORMAT]);
    // The size factor of a job is never zero, unless it has no weight.
    let has_size_factor = config.get_number("PriorityWeightJobSize") > Some(0);
    let has_fair_share_factor = config.get_number("PriorityWeightFairShare") > Some(0)
        && super::database::is_configured(config);
    Ok(parse(&capture_output(&mut sprio)?, has_size_factor || has_fair_share_factor))
}

/// Unless `has_factors`, a computed priority can be the minimum, 1, with no factor.
fn parse(listing: &str, has_factors: bool) -> HashMap<JobId, f64> {
    let has_site_factor =
        |line: &str| line.split_whitespace().nth(SITE_FACTOR_COLUMN).is_some_and(|it| it != "0");
    let has_factors = has_factors || listing.lines().any(has_site_factor);
    let (mut fixed, mut computed) = (Vec::new(), Vec::new());
    for line in listing.lines() {
        let mut fields = line.split_whitespace();
        let mut parse_next = || fields.next()?.parse::<u64>().ok();
        let (Some(id), Some(priority)) = (parse_next(), parse_next()) else { continue };
        let mut factors = fields.flat_map(|field| field.split([',', '=']));
        let has_no_factor = !factors.any(|it| it.parse::<f64>().is_ok_and(|value| value != 0.0));
        match has_no_factor && (priority > 1 || has_factors) {
            true => fixed.push((JobId(id), priority)),
            false => computed.push(priority),
        }
    }
    computed.sort_unstable();
    let median = computed.get(computed.len() / 2).copied().unwrap_or(1);
    let to_core_scale = |(id, priority): (JobId, u64)| {
        (id, priority as f64 + if priority > median { PRIORITY_RANGE } else { -PRIORITY_RANGE })
    };
    fixed.into_iter().map(to_core_scale).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priority_without_factors_goes_first_or_last() {
        let listing =
            "1 112 0.0 0.0 0.0 0.1125 0.0 0.0 0 0\n2 5000 0 0 0 0 0 0 0 0\n3 1 0 0 0 0 0 0 0 0";
        let fixed = parse(listing, true);
        assert!(fixed[&JobId(2)] > 1e9 && fixed[&JobId(3)] < -1e9 && fixed.len() == 2);
        assert_eq!(parse(listing, false).len(), 1);
    }
}
