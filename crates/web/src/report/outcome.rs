//! The results of one policy, or of the recorded history.

use serde::Serialize;
use slotwise_replay::{Metrics, ModelFit};

use super::users;

#[derive(Serialize)]
pub struct Outcome<'a> {
    pub name: &'a str,
    pub recorded: bool,
    /// Whether this is a policy that ran nearly all the jobs.
    pub comparable: bool,
    /// The mean wait of the jobs on which policies are compared.
    pub compared_wait: Option<f64>,
    #[serde(skip)]
    pub fit: Option<ModelFit>,
    pub metrics: &'a Metrics,
    pub preemptions: usize,
    /// In the scale's unit.
    pub in_use: Vec<f64>,
    pub waiting: Vec<f64>,
    /// Empty for the recorded history, which has no idle causes.
    pub idle: Vec<IdleHours>,
    /// The change from the baseline, for every other comparable policy.
    pub people: Option<users::Comparison>,
}

/// In the scale's unit.
#[derive(Serialize)]
pub struct IdleHours {
    pub label: String,
    pub hours: f64,
}
