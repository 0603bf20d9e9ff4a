//! `/metrics`, in Prometheus's text format. No label names a user or a job, so that the number of
//! series stays small.

use slotwise_api::{Activity, Counters, Status};
use slotwise_core::insight::ForecastScore;
use slotwise_core::{LicenseUsage, PoolState};
use slotwise_model::LeaseRole;

use super::error::HttpError;
use super::load::{ClusterLoad, Demand, ResourceTotals};
use super::source::{DataSource, Lookback};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Succeeds even when the daemon is down, with `slotwise_up` set to 0.
pub fn render(source: &DataSource) -> String {
    let mut exposition = Exposition::default();
    let is_up = exposition.write_all(source).is_ok();
    exposition.write_scalar("up", "Whether the daemon answers.", u8::from(is_up).into());
    exposition.0
}

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    fn write_all(&mut self, source: &DataSource) -> Result<(), HttpError> {
        let status = source.get_status()?;
        self.write_daemon(&status);
        self.write_steering(&status);
        self.write_health(&status);
        let snapshot = source.snapshot.get()?;
        self.write_hardware(&snapshot.load);
        self.write_gres(&snapshot.load);
        self.write_licenses(&snapshot.cluster.licenses);
        self.write_queue(&snapshot.load);
        snapshot.cluster.interactive_pool.iter().for_each(|pool| self.write_interactive_pool(pool));
        self.write_waits(&*source.get_activity(Lookback::Day)?);
        self.write_forecasts(source.forecasts.get()?.score);
        Ok(())
    }

    fn write_daemon(&mut self, status: &Status) {
        let Counters { cycles, cycle_seconds, starts, preemptions, .. } = status.counters;
        let mode = format!("{:?}", status.mode).to_lowercase();
        self.write_header("info", "The daemon's cluster, mode and version.");
        let labels =
            [("cluster", &*status.cluster_name), ("mode", &mode), ("version", &status.version)];
        self.write_sample("info", &labels, 1.0);
        self.write_scalar(
            "start_time_seconds",
            "When the daemon started.",
            status.started.0 as f64,
        );
        let is_failing = u8::from(status.storage_failure.is_some());
        self.write_scalar(
            "store_failing",
            "Whether the store cannot be written.",
            is_failing.into(),
        );
        self.write_scalar("passes_total", "Scheduling cycles.", cycles as f64);
        self.write_scalar("pass_seconds_total", "Time spent in scheduling cycles.", cycle_seconds);
        self.write_scalar("starts_total", "Starts that were decided.", starts as f64);
        self.write_scalar(
            "preemptions_total",
            "Preemptions that were decided.",
            preemptions as f64,
        );
    }

    fn write_steering(&mut self, status: &Status) {
        let Counters { refusals, releases, .. } = status.counters;
        self.write_scalar("refusals_total", "Starts that the engine refused.", refusals as f64);
        self.write_scalar("releases_total", "Jobs released without a pin.", releases as f64);
        let help = "Pending jobs whose nodes Slotwise cannot choose.";
        self.write_scalar("jobs_unplaced", help, status.unplaced_count as f64);
        let help = "Whether the audit log cannot be written.";
        self.write_scalar("audit_failing", help, status.audit_failure.is_some().into());
    }

    fn write_health(&mut self, Status { health, stale, .. }: &Status) {
        let now = slotwise_model::now();
        if let Some(last_read) = health.last_read {
            let help = "The time since the external scheduler was last read.";
            self.write_scalar("data_age_seconds", help, (now - last_read).as_f64());
            let help = "Whether answers come from stale data.";
            self.write_scalar("data_stale", help, stale.is_some().into());
        }
        let Some(lease) = &health.lease else { return };
        let roles = [LeaseRole::Holder, LeaseRole::Standby, LeaseRole::HandedBack];
        let roles = roles.map(|role| (get_variant_name(&role), (role == lease.role).into()));
        self.write_labelled("lease_role", "1 for the role of this daemon.", "role", roles);
        let help = "Whether no daemon holds the lease, other than after a hand-back.";
        self.write_scalar("lease_lapsed", help, lease.is_lapsed(now).into());
        let help = "Lapses of the lease that this daemon ended.";
        self.write_scalar("lease_lapses_total", help, lease.lapse_count as f64);
        let help = "Takeovers of the lease by this daemon.";
        self.write_scalar("lease_takeovers_total", help, lease.takeover_count as f64);
    }

    fn write_hardware(&mut self, load: &ClusterLoad) {
        let nodes =
            [("up", load.nodes.up), ("drained", load.nodes.drained), ("down", load.nodes.down)];
        self.write_labelled(
            "nodes",
            "Nodes.",
            "state",
            nodes.map(|(state, count)| (state, count as f64)),
        );
        for (name, size) in [("installed", load.capacity), ("allocated", load.allocated)] {
            self.write_scalar(&format!("gpus_{name}"), &format!("GPUs {name}."), size.gpus as f64);
            self.write_scalar(
                &format!("cores_{name}"),
                &format!("Cores {name}."),
                size.cpus as f64,
            );
            let bytes = size.memory_mb as f64 * 1_048_576.0;
            self.write_scalar(&format!("memory_{name}_bytes"), &format!("Memory {name}."), bytes);
        }
        let idle = |amount: fn(&ResourceTotals) -> i64| {
            load.idle
                .iter()
                .map(move |(cause, size)| (get_variant_name(cause), amount(size) as f64))
        };
        self.write_labelled(
            "gpus_idle",
            "GPUs that no job holds.",
            "cause",
            idle(|size| size.gpus),
        );
        self.write_labelled(
            "cores_idle",
            "Cores that no job holds.",
            "cause",
            idle(|size| size.cpus),
        );
    }

    fn write_gres(&mut self, load: &ClusterLoad) {
        for (state, counts) in
            [("installed", &load.installed_gres), ("allocated", &load.allocated_gres)]
        {
            let metric = format!("gres_{state}");
            self.write_header(&metric, &format!("Generic resources {state}, GPUs included."));
            for (id, count) in counts {
                let labels =
                    [("name", &*id.name), ("type", id.model.as_deref().unwrap_or_default())];
                self.write_sample(&metric, &labels, *count as f64);
            }
        }
        self.write_header("gres_idle", "Generic resources that no job holds, GPUs included.");
        for ((name, cause), count) in &load.idle_gres {
            let labels = [("name", &**name), ("cause", &get_variant_name(cause))];
            self.write_sample("gres_idle", &labels, *count as f64);
        }
    }

    fn write_licenses(&mut self, licenses: &[LicenseUsage]) {
        let totals = licenses.iter().map(|license| (&*license.name, license.total.into()));
        self.write_labelled("licenses_installed", "Licenses declared.", "name", totals);
        let used = licenses.iter().map(|license| (&*license.name, license.used.into()));
        self.write_labelled("licenses_allocated", "Licenses that jobs hold.", "name", used);
    }

    fn write_queue(&mut self, load: &ClusterLoad) {
        let jobs = [("running", load.jobs.running as f64), ("waiting", load.jobs.waiting as f64)];
        self.write_labelled("jobs", "Jobs and array tasks.", "state", jobs);
        let reasons = load.reasons.iter().map(|(code, count)| (&**code, *count as f64));
        self.write_labelled(
            "jobs_waiting",
            "Pending jobs and tasks, by Slurm reason code.",
            "reason",
            reasons,
        );
        let age =
            load.oldest_submit_time.map_or(0.0, |since| (slotwise_model::now() - since).as_f64());
        self.write_scalar("oldest_wait_seconds", "The age of the oldest pending job.", age);
        let mut by_account = |name, help, get_value: fn(&Demand) -> f64| {
            let samples = load.accounts.iter().map(|(account, it)| (&**account, get_value(it)));
            self.write_labelled(name, help, "account", samples);
        };
        by_account("account_gpus_allocated", "GPUs allocated.", |it| it.held.gpus as f64);
        by_account("account_cores_allocated", "Cores allocated.", |it| it.held.cpus as f64);
        by_account("account_jobs_waiting", "Pending jobs and tasks.", |it| it.waiting as f64);
    }

    fn write_interactive_pool(&mut self, pool: &PoolState) {
        let help = "The interactive pool, in GPUs or, if its nodes have none, in cores.";
        self.write_scalar("reserve_size", help, pool.size.into());
        let parts = [
            ("in_use", pool.in_use),
            ("idle", pool.idle),
            ("lent", pool.lent),
            ("unavailable", pool.unavailable),
        ];
        self.write_labelled(
            "reserve",
            help,
            "state",
            parts.map(|(state, count)| (state, count.into())),
        );
    }

    fn write_waits(&mut self, activity: &Activity) {
        let name = "recent_wait_seconds";
        self.write_header(name, "Waits of the jobs that started in the last day.");
        for (kind, waits) in &activity.waits {
            let durations = [("mean", waits.mean), ("median", waits.median), ("p90", waits.p90)];
            for (statistic, wait) in durations {
                self.write_sample(
                    name,
                    &[("kind", &get_variant_name(kind)), ("statistic", statistic)],
                    wait.as_f64(),
                );
            }
        }
    }

    fn write_forecasts(&mut self, ForecastScore { early, within, late }: ForecastScore) {
        let starts = [("early", early as f64), ("within", within as f64), ("late", late as f64)];
        self.write_labelled(
            "forecast_starts",
            "Starts before, in and after their forecast.",
            "outcome",
            starts,
        );
    }

    fn write_scalar(&mut self, name: &str, help: &str, value: f64) {
        self.write_header(name, help);
        self.write_sample(name, &[], value);
    }

    fn write_labelled(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (impl AsRef<str>, f64)>,
    ) {
        self.write_header(name, help);
        for (text, value) in samples {
            self.write_sample(name, &[(label, text.as_ref())], value);
        }
    }

    fn write_header(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.0 += &format!("# HELP slotwise_{name} {help}\n# TYPE slotwise_{name} {kind}\n");
    }

    fn write_sample(&mut self, name: &str, labels: &[(&str, &str)], value: f64) {
        let format_label = |(label, text): &(&str, &str)| {
            let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{label}=\"{escaped}\"")
        };
        let pairs = labels.iter().map(format_label).collect::<Vec<_>>().join(",");
        let labels = if labels.is_empty() { pairs } else { format!("{{{pairs}}}") };
        self.0 += &format!("slotwise_{name}{labels} {value}\n");
    }
}

/// Returns the serialized name of a unit variant, as in the API.
fn get_variant_name(variant: &impl serde::Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

#[test]
fn label_values_are_escaped() {
    let mut exposition = Exposition::default();
    exposition.write_sample("x", &[("account", "a\"}\\\nb")], 1.0);
    assert_eq!(exposition.0, "slotwise_x{account=\"a\\\"}\\\\\\nb\"} 1\n");
}
