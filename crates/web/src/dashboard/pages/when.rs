//! The "When would this start?" page. The job is evaluated as the dashboard's own user, and never
//! queued.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::num::NonZero;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::{Value, json};
use slotwise_api::{ListBackfillWindows, PredictStart};
use slotwise_core::insight::BackfillWindow;
use slotwise_core::policy::Megabytes;
use slotwise_core::{Cpus, Duration, Gres, Job, Memory, Name, Request};
use slotwise_formats::{constraint, duration, gres, license};
use slotwise_render::render_what_if_report;

use super::common::{PageResult, get_time_zone};
use crate::dashboard::error::HttpError;
use crate::dashboard::load::ResourceTotals;
use crate::dashboard::source::DataSource;

/// The unparsed form fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Form {
    /// The form was submitted, not just opened.
    ask: bool,
    nodes: String,
    gpus: String,
    model: String,
    gres: String,
    licenses: String,
    cpus: String,
    memory: String,
    time: String,
    partition: String,
    account: String,
    qos: String,
    constraint: String,
    zone: String,
}

pub fn build_when_page(source: &DataSource, form: Form) -> PageResult {
    let snapshot = source.snapshot.get()?;
    let groups = snapshot.cluster.nodes.iter().flat_map(|view| &view.node.gpus);
    let (prediction, error_message) =
        match form.ask.then(|| predict_start(source, &form)).transpose() {
            Err(HttpError(status, message)) if status.is_client_error() => (None, Some(message)),
            prediction => (prediction?, None),
        };
    Ok(json!({
        "answer": prediction,
        "refusal": error_message,
        "openings": Vec::from_iter(source.call_uncached(&ListBackfillWindows {})?.iter().map(describe_window)),
        "has_gpus": snapshot.load.capacity.gpus > 0,
        "models": groups.flat_map(|group| &group.model).collect::<BTreeSet<_>>(),
        "gres": Vec::from_iter(snapshot.load.installed_gres.keys().filter(|id| !id.is_gpu())),
        "licenses": snapshot.cluster.licenses.iter().map(|it| &it.name).collect::<Vec<_>>(),
        "partitions": snapshot.cluster.partitions.iter().map(|it| &it.name).collect::<Vec<_>>(),
    }))
}

/// Returns `window` with the form's values for a job that fills it.
fn describe_window(window: &BackfillWindow) -> Value {
    let form = json!({
        "partition": window.partition,
        "qos": window.qos,
        "nodes": window.nodes,
        "gpus": Some(window.gpus).filter(|count| *count > 0),
        "model": window.gpu_model,
        "cpus": window.cpus,
        "memory": Megabytes(window.memory_mb.into()).to_string(),
        "time": window.time_limit.map(duration::format_padded),
    });
    json!({ "form": form, "time_limit": window.time_limit })
}

fn predict_start(source: &DataSource, form: &Form) -> PageResult {
    let job = form.to_job()?;
    let node_count = job.request.nodes;
    let report = source.call_uncached(&PredictStart { job, tasks: None })?;
    let resolved = &report.resolved_job;
    let forecast = report.report.as_ref().and_then(|outlook| outlook.forecast);
    Ok(json!({
        "sections": render_what_if_report(&report, &get_time_zone(&form.zone)),
        "forecast": forecast,
        "job": {
            "node_count": node_count,
            "per_node": ResourceTotals::from(&resolved.per_node),
            "limit": resolved.time_limit,
            "partitions": resolved.partitions,
            "account": resolved.account,
            "qos": resolved.qos,
        },
    }))
}

impl Form {
    fn to_job(&self) -> Result<Job, HttpError> {
        let name = |text: &str| Some(Name::from(text.trim())).filter(|name| !name.is_empty());
        let memory = parse_field("Memory", &self.memory, Megabytes::from_str)?;
        let gpu_model = name(&self.model);
        let gpus = match (parse_field("GPUs", &self.gpus, parse_count)?, &gpu_model) {
            (Some(0), Some(model)) => {
                let message = format!("GPUs: the count is 0, but the type is {model}");
                return Err(HttpError::bad_request(message));
            }
            // As in `--gres=gpu:a100`, a type without a count means one GPU.
            (count, model) => count.unwrap_or(model.is_some().into()),
        };
        let request = Request {
            nodes: parse_field("Nodes", &self.nodes, parse_count::<NonZero<u32>>)?
                .map_or(1, NonZero::get),
            gpus,
            gpu_model,
            gres: parse_field("Generic resources", &self.gres, parse_other_gres)?
                .unwrap_or_default(),
            licenses: parse_field("Licenses", &self.licenses, license::parse_list)?
                .unwrap_or_default(),
            cpus: parse_field("Cores", &self.cpus, parse_count::<NonZero<u32>>)?
                .map_or_else(Cpus::default, |cpus| Cpus::Exactly(cpus.get())),
            memory: match memory {
                None => Memory::Share,
                Some(Megabytes(0)) => Memory::All,
                Some(Megabytes(size)) => Memory::PerNode(size.try_into().unwrap_or(u32::MAX)),
            },
            constraint: parse_field("Constraint", &self.constraint, constraint::parse)?,
            ..Request::default()
        };
        let limit = |text: &str| duration::parse_limit(text).or_else(|_| Duration::from_str(text));
        Ok(Job {
            request,
            time_limit: parse_field("Time limit", &self.time, limit)?,
            partitions: self.partition.split(',').filter_map(name).collect(),
            account: name(&self.account),
            qos: name(&self.qos),
            ..Job::default()
        })
    }
}

/// Parses `text`, or returns `None` if it is empty. An error is prefixed with `label`.
fn parse_field<T, E: Display>(
    label: &str,
    text: &str,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, HttpError> {
    let parsed = Some(text.trim()).filter(|text| !text.is_empty()).map(parse).transpose();
    parsed.map_err(|error| HttpError::bad_request(format!("{label}: {error}")))
}

fn parse_count<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("{text:?} is not a valid count"))
}

fn parse_other_gres(text: &str) -> Result<Vec<Gres>, String> {
    let mut list = gres::parse_list(text).map_err(|error| error.to_string())?;
    list.retain(|gres| gres.count > 0);
    match list.iter().any(|gres| gres.id.is_gpu()) {
        true => Err("GPUs have their own fields".into()),
        false => Ok(list),
    }
}
