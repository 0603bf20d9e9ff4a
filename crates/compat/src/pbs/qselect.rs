//! `qselect`: prints the ids of the jobs that match.

use std::cmp::Ordering;
use std::ffi::OsString;

use slotwise_api::{Filter, JobView};
use slotwise_core::Time;

use super::control::HoldTypes;
use super::record::Job;
use super::{get_server_name, parse_user_list, qstat};
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::options::{Opt, Syntax, Value, ValueError};
use crate::submit::pbs::{parse_date_time, strip_host_suffix};
use crate::submit::pbs_resources::{parse_size, parse_walltime};
use crate::timestamp::DateBias;
use crate::tres::ResourceTotals;

type Condition = Box<dyn Fn(&Job) -> bool>;
type Operator = fn(Ordering) -> bool;
type OperandParser = fn(Value) -> Result<i64, ValueError>;

#[derive(Default)]
struct Options {
    filter: Filter,
    conditions: Vec<Condition>,
    with_history: bool,
    with_tasks: bool,
}

const OPTIONS: &[Opt<Options>] = options! { o, value;
    "-u=USERS", "Only these users' jobs" => o.filter.users = parse_user_list(value);
    "-N=NAME", "Only jobs of this name" => o.filter.names = value.parse_names();
    "-q=QUEUE", "Only in this queue"
        => o.filter.partitions = Value(strip_host_suffix(&value.to_text()).as_ref()).parse_names();
    "-A=ACCOUNT", "Only of this account" => o.filter.accounts = value.parse_names();
    "-s=STATES", "Only in these states, as in QR"
        => o.add_condition(value.to_text(), |job, states| states.contains(job.state));
    "-P=PROJECT", "Only of this project" => o.add_condition(Some(value.to_text()), |job, project| {
        job::get_launch_option(&job.view, |details| details.wckey.clone()) == *project
    });
    "-h=u|o|s|n", "Only with this hold"
        => o.add_condition(HoldTypes::parse(value)?, |job, types| HoldTypes::from_job(&job.view) == *types);
    "-r=y|n", "Only jobs that may, or may not, be requeued"
        => o.add_condition(value.parse_bool()?, |job, may_requeue| job.view.no_requeue != *may_requeue);
    "-p=[.OP.]PRIORITY", "Compare the priority; OP is eq, ne, lt, le, gt or ge"
        => o.add_comparison(&value.to_text(), |it| it.parse_number(), |job| Some((-job.nice).into()))?;
    "-l=NAME.OP.AMOUNT,...", "Compare ncpus, ngpus, nodect, mem or walltime" => for item in value.parse_names() {
        o.add_resource_comparison(&item)?;
    };
    "-t=a|c|e|q|s|t[.OP.]TIME", "Compare the earliest, creation, eligible, queue, start or expected start time"
        => o.add_time_comparison(&value.to_text())?;
    "-a=[.OP.]TIME", "The same as -ta" => o.add_time_comparison(&format!("a{}", value.to_text()))?;
    "-J", "Only arrays" => o.add_condition((), |job, ()| job.view.array.is_some());
    "-x", "Add finished jobs" => o.with_history = true;
    "-H", "Only finished jobs" => {
        o.with_history = true;
        o.add_condition((), |job, ()| job.state == 'F');
    };
    "-T", "List each array's tasks in its place" => o.with_tasks = true;
};

const SYNTAX: Syntax<Options> = Syntax::new("qselect [OPTIONS]", &[OPTIONS])
    .with_unsupported(&[&[("-c=X", "jobs have no checkpoint interval")]]);

const OPERATORS: [(&str, Operator); 6] = [
    (".eq.", Ordering::is_eq),
    (".ne.", Ordering::is_ne),
    (".lt.", Ordering::is_lt),
    (".le.", Ordering::is_le),
    (".gt.", Ordering::is_gt),
    (".ge.", Ordering::is_ge),
];

impl Options {
    fn add_condition<V: 'static>(&mut self, operand: V, matches: fn(&Job, &V) -> bool) {
        self.conditions.push(Box::new(move |job| matches(job, &operand)));
    }

    /// `text` is an operand, optionally after an operator. A job with no value does not match.
    fn add_comparison(
        &mut self,
        text: &str,
        parse_operand: OperandParser,
        get_value: impl Fn(&JobView) -> Option<i64> + 'static,
    ) -> Result<(), ValueError> {
        let explicit =
            OPERATORS.iter().find_map(|(name, test)| Some((text.strip_prefix(name)?, *test)));
        let (operand, test) = explicit.unwrap_or((text, Ordering::is_eq));
        let operand = parse_operand(Value(operand.as_ref()))?;
        let matches =
            move |job: &Job| get_value(&job.view).is_some_and(|it| test(it.cmp(&operand)));
        self.conditions.push(Box::new(matches));
        Ok(())
    }

    fn add_resource_comparison(&mut self, item: &str) -> Result<(), ValueError> {
        let (name, comparison) = item.split_at(item.find('.').unwrap_or(item.len()));
        let parse_count: OperandParser = |count| count.parse_number();
        let (parse_operand, get_amount): (OperandParser, fn(&JobView) -> Option<i64>) = match name {
            "ncpus" => (parse_count, |job| Some(ResourceTotals::requested(job).cpus)),
            "ngpus" => (parse_count, |job| Some(ResourceTotals::requested(job).gpu_count() as i64)),
            "nodect" => (parse_count, |job| Some(job.request.nodes.into())),
            "mem" => (
                |size| Ok(parse_size(size)?.into()),
                |job| Some(ResourceTotals::requested(job).memory_mb),
            ),
            "walltime" => {
                (|time| Ok(parse_walltime(&time.to_text())?.0), |job| Some(job.time_limit?.0))
            }
            _ => {
                return Err(format!("{name:?} is not ncpus, ngpus, nodect, mem or walltime").into());
            }
        };
        self.add_comparison(comparison, parse_operand, get_amount)
    }

    fn add_time_comparison(&mut self, text: &str) -> Result<(), ValueError> {
        let (letter, comparison) = text.split_at_checked(1).unwrap_or_default();
        let get_time: fn(&JobView) -> Option<Time> = match letter {
            "a" => |job| job.begin,
            "c" | "q" => |job| Some(job.submitted),
            "e" => job::get_eligible_time,
            "s" => job::get_start_time,
            "t" => |job| job.pending.as_ref().and(job::get_expected_start(job)),
            _ => return Err(format!("{text:?} does not start with a, c, e, q, s or t").into()),
        };
        let parse_time: OperandParser =
            |time| Ok(parse_date_time(&time.to_text(), DateBias::Current)?.0);
        self.add_comparison(comparison, parse_time, move |job| Some(get_time(job)?.0))
    }
}

pub fn main(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let Options { filter, conditions, with_history, with_tasks } =
        SYNTAX.parse_without_operands(args, console)?;
    let (server, details) = (get_server_name(console)?, !conditions.is_empty());
    let jobs = qstat::find_jobs(&filter, with_history, with_tasks, details, &server, console)?;
    let is_selected = |job: &&Job| {
        (with_history || job.state != 'F')
            && !(with_tasks && job.is_array_parent())
            && conditions.iter().all(|matches| matches(job))
    };
    jobs.iter().filter(is_selected).try_for_each(|job| console.print_line(job.id()))
}
