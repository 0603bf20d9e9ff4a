//! Validation that needs no state, and can therefore run outside the scheduling thread.

use serde::Serialize;
use slotwise_api::{ApiError, Submit, limits};
use slotwise_core::Job;
use slotwise_model::{Bytes, LaunchOptions};

use crate::error::ApiResult;
use crate::mail::is_valid_address;

pub fn check_submission(Submit { job, details, payload, token }: &Submit) -> ApiResult<()> {
    let strings = || payload.environment.iter().chain(&payload.args);
    let script_bytes = payload.script.as_ref().map_or(0, |script| script.len());
    let environment_bytes = strings().map(|string| string.len() + 1).sum();
    check_size("the script", script_bytes, limits::MAX_SCRIPT_BYTES)?;
    check_size("the environment", environment_bytes, limits::MAX_ENVIRONMENT_BYTES)?;
    check_size("the token", token.as_ref().map_or(0, String::len), limits::MAX_NAME_BYTES)?;
    check_description_size(job, details)?;
    let LaunchOptions { work_dir, stdin, stdout, stderr, .. } = details;
    let paths = [stdin, stdout, stderr].into_iter().flatten().chain([work_dir]);
    if strings().chain(paths).any(|string: &Bytes| string.contains(&0)) || job.name.contains('\0') {
        return Err(ApiError::Invalid("a name, path, argument or variable has a NUL byte".into()));
    }
    if payload.script.is_some() && !work_dir.as_path().is_absolute() {
        return Err(ApiError::Invalid(format!(
            "the working directory {work_dir:?} is not absolute"
        )));
    }
    if payload.script.is_none() && job.array.is_some() {
        return Err(ApiError::Invalid("an array needs a script".into()));
    }
    match details.mail.iter().flat_map(|mail| &mail.to).find(|to| !is_valid_address(to)) {
        Some(to) => Err(ApiError::Invalid(format!("{to:?} is not a mail address"))),
        None => Ok(()),
    }
}

pub fn check_description_size(job: &Job, details: &impl Serialize) -> ApiResult<()> {
    check_size("the job's name", job.name.len(), limits::MAX_NAME_BYTES)?;
    let description_bytes =
        serde_json::to_vec(&(job, details)).map_or(usize::MAX, |json| json.len());
    check_size("the job's description", description_bytes, limits::MAX_DESCRIPTION_BYTES)
}

pub fn check_size(what: &str, size: usize, limit: usize) -> ApiResult<()> {
    let too_large = || ApiError::TooLarge { what: format!("{what}, in bytes,"), limit };
    (size <= limit).then_some(()).ok_or_else(too_large)
}
