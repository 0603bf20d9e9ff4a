//! `slotwise usage`

use std::collections::BTreeMap;
use std::io;

use anyhow::{Context, ensure};
use clap::ValueEnum;
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde_json::json;
use slotwise_api::{Client, ListUsage, UsageRow, UsageTotals, limits};
use slotwise_core::{Name, Time};
use slotwise_replay::escape_csv_formula;

use crate::output::{self, Format};

/// Total the billed hours by account, user and period.
#[derive(clap::Args)]
pub struct Args {
    /// The first day, such as 2026-03-01 [default: the first of the last day's month]
    #[arg(long, value_name = "DAY")]
    from: Option<Date>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "DAY")]
    to: Option<Date>,
    /// One row for each account, each user, or each pair of them
    #[arg(long, value_delimiter = ',', default_value = "account,user")]
    by: Vec<GroupBy>,
    /// Divide the time into periods. Weeks start on Monday
    #[arg(long, value_name = "PERIOD")]
    per: Option<Period>,
    /// Only these users
    #[arg(short, long, value_delimiter = ',')]
    user: Vec<Name>,
    /// Only these accounts
    #[arg(short = 'A', long, value_delimiter = ',')]
    account: Vec<Name>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum GroupBy {
    Account,
    User,
}

#[derive(Clone, Copy, ValueEnum)]
enum Period {
    Day,
    Week,
    Month,
    Year,
}

impl Period {
    fn get_next_start(self, day: Date) -> Result<Date, jiff::Error> {
        match self {
            Period::Day => day.tomorrow(),
            Period::Week => day.nth_weekday(1, jiff::civil::Weekday::Monday),
            Period::Month => day.first_of_month().checked_add(1.month()),
            Period::Year => day.first_of_year().checked_add(1.year()),
        }
    }
}

/// A period's first and last day, an account and a user. A dimension that is not in `--by` is
/// `None`.
type GroupKey = (Date, Date, Option<Name>, Option<Name>);

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let zone = TimeZone::system();
        let days =
            self.get_period_edges(jiff::Timestamp::now().to_zoned_datetime(zone.clone()).date())?;
        let midnight =
            |day: &Date| Ok(Time(day.to_zoned_datetime(zone.clone())?.timestamp().as_second()));
        let edges = days.iter().map(midnight).collect::<anyhow::Result<Vec<Time>>>()?;
        let mut client = Client::discover()?;
        let rows = client.call(&ListUsage { boundaries: edges.clone() })?;
        let mut totals: BTreeMap<GroupKey, UsageTotals> = BTreeMap::new();
        let matches_filter = |allowed: &[Name], name| allowed.is_empty() || allowed.contains(&name);
        for UsageRow { period, account, user, totals: usage } in rows {
            if matches_filter(&self.user, user.clone())
                && matches_filter(&self.account, account.clone())
            {
                let index = edges.binary_search(&period).ok().context("an unknown period")?;
                let account = self.by.contains(&GroupBy::Account).then_some(account);
                let user = self.by.contains(&GroupBy::User).then_some(user);
                let key = (days[index], days[index + 1].yesterday()?, account, user);
                *totals.entry(key).or_default() += usage;
            }
        }
        match (self.format.json, self.csv) {
            (true, _) => print_json(&totals),
            (_, true) => print_csv(&totals),
            _ => print_table(&totals).and_then(|()| output::print_billing_unit(&mut client)),
        }
    }

    /// Returns the first day of each period, followed by the day after the last period.
    fn get_period_edges(&self, today: Date) -> anyhow::Result<Vec<Date>> {
        let last = self.to.unwrap_or(today);
        let (first, end) = (self.from.unwrap_or(last.first_of_month()), last.tomorrow()?);
        ensure!(first <= last, "the first day, {first}, is after the last, {last}");
        let next = |day: &Date| self.per?.get_next_start(*day).ok().filter(|next| *next < end);
        let max_periods = limits::MAX_USAGE_PERIODS;
        let mut edges: Vec<Date> =
            std::iter::successors(Some(first), next).take(max_periods + 1).collect();
        ensure!(edges.len() <= max_periods, "that is more than {max_periods} periods");
        edges.push(end);
        Ok(edges)
    }
}

fn print_json(totals: &BTreeMap<GroupKey, UsageTotals>) -> anyhow::Result<()> {
    let row = |((from, to, account, user), usage): (&GroupKey, &UsageTotals)| {
        let UsageTotals { runs, billed_hours, core_hours, gpu_hours } = usage;
        json!({
            "from": from, "to": to, "account": account, "user": user, "runs": runs,
            "billed_hours": billed_hours, "core_hours": core_hours, "gpu_hours": gpu_hours,
        })
    };
    output::print_json(&totals.iter().map(row).collect::<Vec<_>>())
}

fn print_csv(totals: &BTreeMap<GroupKey, UsageTotals>) -> anyhow::Result<()> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    let header =
        ["from", "to", "account", "user", "runs", "billed_hours", "core_hours", "gpu_hours"];
    csv.write_record(header)?;
    for (key, usage) in totals {
        let cells = format_cells(format_labels(key), usage, 4);
        csv.write_record(cells.map(|cell| escape_csv_formula(&cell).into_owned()))?;
    }
    Ok(io::Write::write_all(&mut io::stdout(), &csv.into_inner()?)?)
}

fn print_table(totals: &BTreeMap<GroupKey, UsageTotals>) -> anyhow::Result<()> {
    let mut sum = UsageTotals::default();
    totals.values().for_each(|usage| sum += *usage);
    let rows = totals.iter().map(|(key, usage)| format_cells(format_labels(key), usage, 1));
    output::print_table(
        ["FROM", "TO", "ACCOUNT", "USER", ">RUNS", ">BILLED HOURS", ">CORE HOURS", ">GPU HOURS"],
        rows.chain([format_cells(["total", "", "", ""].map(String::from), &sum, 1)]),
    )
}

fn format_labels((from, to, account, user): &GroupKey) -> [String; 4] {
    let name = |name: &Option<Name>| name.as_deref().unwrap_or_default().to_owned();
    [from.to_string(), to.to_string(), name(account), name(user)]
}

fn format_cells(
    [from, to, account, user]: [String; 4],
    usage: &UsageTotals,
    digits: usize,
) -> [String; 8] {
    let [billed, cores, gpus] =
        [usage.billed_hours, usage.core_hours, usage.gpu_hours].map(|it| format!("{it:.digits$}"));
    [from, to, account, user, usage.runs.to_string(), billed, cores, gpus]
}
