//! Prints the event trace of a scenario when its test fails.

use slotwise_core::{Decision, Job, JobRef, Name, Request, Run, hostlist};

use super::Scenario;

impl Drop for Scenario {
    fn drop(&mut self) {
        if std::thread::panicking() && self.specs.len() <= 200 {
            self.print_trace();
        }
    }
}

impl Scenario {
    fn print_trace(&self) {
        let ends =
            self.finished_runs.iter().map(|(job, record)| (record.end, format!("{job} ends")));
        let arrivals = self.specs.values().map(|spec| (spec.job.submitted, format_job(&spec.job)));
        let decisions = self.decisions.iter().map(|(time, decision)| match decision {
            Decision::Start(job, run) => (*time, self.format_start(*job, run)),
            Decision::Guarantee { job, start } => {
                (*time, format!("{job} is guaranteed a start at {}", start.0))
            }
            other => (*time, format!("{other:?}")),
        });
        let mut events: Vec<_> = ends.chain(arrivals).chain(decisions).collect();
        events.sort_by_key(|(time, _)| *time);
        events.iter().for_each(|(time, event)| println!("{:>8} {event}", time.0));
        println!("{:>8} {:?}", self.now.0, self.scheduler.pool_state());
    }

    fn format_start(&self, job: JobRef, run: &Run) -> String {
        let nodes = self.scheduler.cluster().nodes();
        let names = run.allocation.iter().filter_map(|(node, _)| nodes.get(node.index()));
        let names: Vec<Name> = names.map(|node| node.name.clone()).collect();
        format!(
            "{job} starts on {} in {}, {:?}",
            hostlist::compress(&names),
            run.partition,
            run.kind
        )
    }
}

/// Formats the fields of `job` that differ from their defaults.
fn format_job(job: &Job) -> String {
    let format_changed = |actual: serde_json::Value, default: serde_json::Value| {
        let fields = actual.as_object().into_iter().flatten();
        let fields = fields.filter(|(key, value)| *key != "request" && default[key] != **value);
        fields.map(|(key, value)| format!(" {key}={value}")).collect::<String>()
    };
    let request =
        format_changed(serde_json::json!(job.request), serde_json::json!(Request::default()));
    format!(
        "submitted:{}{request}",
        format_changed(serde_json::json!(job), serde_json::json!(Job::default()))
    )
}
