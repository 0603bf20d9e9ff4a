//! `qdel`, `qhold` and `qrls`.

use std::collections::HashSet;
use std::ffi::OsString;

use slotwise_api::{Action, ApiError, ChangeJobs, Filter, JobView};
use slotwise_core::JobRef;

use super::{FINISHED_JOB, UNKNOWN_JOB, build_illegal_id_error, format_id, get_server_name};
use crate::console::Console;
use crate::failure::Failure;
use crate::job;
use crate::options::{Opt, Syntax, Value, ValueError};
use crate::parsers::job_id::parse_pbs_id;
use crate::slurm::list_jobs;

const QDEL_SYNTAX: Syntax<()> =
    Syntax::new("qdel ID...", &[]).with_ignored(&[&["-W=X", "-x", "-p"]]);

const HOLD_OPTIONS: &[Opt<Option<HoldTypes>>] = options! { types, value;
    "-h=u|o|s|n", "A user's hold (u), an admin's (o, s), or none (n)" => *types = Some(HoldTypes::parse(value)?);
};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct HoldTypes {
    user: bool,
    admin: bool,
}

impl HoldTypes {
    pub fn parse(value: Value) -> Result<HoldTypes, ValueError> {
        let letters = value.to_text();
        if letters != "n" && (letters.is_empty() || !letters.chars().all(|c| "uosp".contains(c))) {
            return Err(format!("{letters:?} is neither n nor some of u, o and s").into());
        }
        Ok(HoldTypes { user: letters.contains('u'), admin: letters.contains(['o', 's', 'p']) })
    }

    /// A dependency is a system hold in PBS.
    pub fn from_job(job: &JobView) -> HoldTypes {
        let user = job::get_reason_code(job) == "JobHeldUser";
        HoldTypes {
            user,
            admin: !user && (job::is_held(job) || job::is_blocked_by_dependency(job)),
        }
    }

    pub fn format_letter(self) -> &'static str {
        match self {
            HoldTypes { user: true, .. } => "u",
            HoldTypes { admin: true, .. } => "s",
            _ => "n",
        }
    }
}

pub fn run_qdel(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let ((), ids) = QDEL_SYNTAX.parse(args, console)?;
    apply_to_valid_ids(&ids, console, |jobs, console| apply_action(jobs, Action::Cancel, console))
}

pub fn run_qhold(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (types, ids) =
        Syntax::new("qhold [-h TYPES] ID...", &[HOLD_OPTIONS]).parse(args, console)?;
    apply_to_valid_ids(&ids, console, |jobs, console| match types {
        Some(HoldTypes { user: false, admin: false }) => Ok(()),
        _ => {
            apply_action(jobs, Action::Hold { as_user: types.is_none_or(|it| !it.admin) }, console)
        }
    })
}

pub fn run_qrls(args: Vec<OsString>, console: &mut Console) -> Result<(), Failure> {
    let (types, ids) =
        Syntax::new("qrls [-h TYPES] ID...", &[HOLD_OPTIONS]).parse(args, console)?;
    apply_to_valid_ids(&ids, console, |mut jobs, console| {
        if let Some(released) = types {
            let filter = Filter { jobs: jobs.clone(), ..Filter::default() };
            let has_other_hold = |job: &&JobView| {
                let held = HoldTypes::from_job(job);
                (held.user && !released.user) || (held.admin && !released.admin)
            };
            let views = list_jobs(console, &filter, None, false)?;
            let still_held: HashSet<JobRef> =
                views.iter().filter(has_other_hold).map(|it| it.job).collect();
            jobs.retain(|job| !still_held.contains(job));
        }
        apply_action(jobs, Action::Release, console)
    })
}

/// Reports each malformed id and, as in PBS, still passes the others to `apply`.
fn apply_to_valid_ids(
    ids: &[String],
    console: &mut Console,
    apply: impl FnOnce(Vec<JobRef>, &mut Console) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if ids.is_empty() {
        return Err(Failure::usage("a job id is required"));
    }
    let mut result = Ok(());
    for text in ids.iter().filter(|text| parse_pbs_id(text).is_none()) {
        console.print_notice(build_illegal_id_error(text));
        result = Err(Failure::Status(1));
    }
    apply(ids.iter().filter_map(|text| parse_pbs_id(text)).collect(), console).and(result)
}

fn apply_action(jobs: Vec<JobRef>, action: Action, console: &mut Console) -> Result<(), Failure> {
    if jobs.is_empty() {
        return Ok(());
    }
    let changed =
        console.call(&ChangeJobs { filter: Filter { jobs, ..Filter::default() }, action })?;
    if changed.failures.is_empty() {
        return Ok(());
    }
    let server = get_server_name(console)?;
    let mut status = 1;
    for (job, error) in changed.failures {
        let cause;
        (cause, status) = match error {
            ApiError::NoSuchJob(_) => ("Unknown Job Id".into(), UNKNOWN_JOB),
            ApiError::Ended(_) => ("Job has finished".into(), FINISHED_JOB),
            ApiError::Forbidden(_) => ("Unauthorized Request".into(), 159),
            other => (format!("{other}:"), 1),
        };
        console.print_notice(format_args!("{cause} {}", format_id(job, false, &server)));
    }
    Err(Failure::Status(status))
}
