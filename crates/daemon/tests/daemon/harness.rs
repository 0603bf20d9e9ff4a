//! Runs a daemon in this process, and builds the reports of its engine.
//!
//! The daemon answers a read only after it has handled all earlier events, run a scheduling cycle
//! and sent its commands, so tests need no polling.

use std::fs;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::time::{Duration as StdDuration, Instant};

use slotwise_api::{
    ApiError, Call, Client, ClientError, Filter, GetStatus, Home, JobView, ListHistory, ListJobs,
    Stop,
};
use slotwise_core::{Cpus, Duration, Job, JobId, JobRef, Node, Request, Resources, Time};
use slotwise_daemon::Options;
use slotwise_engine::{
    Capabilities, ControlMode, Event, EventSender, ExternalJob, ExternalReason, ExternalState,
    Inventory, RunId, SharedHealth,
};
use slotwise_model::{Exit, JobEnd, JobState, NodeAllocation, Owner, RunView};
use tempfile::TempDir;

use crate::scripted_engine::{Command, ScriptedEngine};

pub const STEERING: Capabilities =
    Capabilities { follows_decisions: true, ..Capabilities::WATCH_ONLY };
pub const NODE_CPUS: u32 = 4;
const STARTUP_TIMEOUT: StdDuration = StdDuration::from_secs(30);

pub struct Daemon {
    pub home: Home,
    pub health: SharedHealth,
    is_shadow: bool,
    capabilities: Capabilities,
    events: EventSender,
    commands: Receiver<Command>,
    thread: Option<JoinHandle<anyhow::Result<()>>>,
    directory: Option<TempDir>,
}

impl Daemon {
    /// The cluster has one node, `n1`.
    pub fn start(capabilities: Capabilities) -> Daemon {
        let daemon = Daemon::start_in(TempDir::new().unwrap(), capabilities, false);
        daemon.assert_commands([Command::Adopt { running: vec![], pending: vec![] }]);
        daemon
    }

    /// Starts a daemon in shadow mode, whose first start was at `since`.
    pub fn start_shadow(since: Time) -> Daemon {
        let directory = TempDir::new().unwrap();
        let state_directory = directory.path().join("home/state");
        let cluster = r#"{"nodes":{"n1":"up"}}"#;
        let observations = format!(
            r#"{{"since":{},"initial_cluster":{cluster},"latest_cluster":{cluster}}}"#,
            since.0
        );
        fs::create_dir_all(&state_directory).unwrap();
        fs::write(state_directory.join("shadow.json"), observations).unwrap();
        Daemon::start_in(directory, Capabilities::WATCH_ONLY, true)
    }

    fn start_in(directory: TempDir, capabilities: Capabilities, is_shadow: bool) -> Daemon {
        let home = Home::from_directory(directory.path().join("home"));
        let options = Options {
            home: home.clone(),
            config_required: false,
            site: false,
            listen: None,
            shadow: is_shadow,
            command: None,
        };
        let (command_sender, commands) = mpsc::channel();
        let health = SharedHealth::default();
        let engine = ScriptedEngine {
            health: health.clone(),
            capabilities,
            inventory: build_inventory(&["n1"]),
            commands: command_sender,
        };
        let (handoff_sender, handoff_receiver) = mpsc::channel();
        let thread = thread::spawn(move || {
            slotwise_daemon::serve(options, |events| {
                handoff_sender.send(events).unwrap();
                Ok(Box::new(engine))
            })
        });
        let deadline = Instant::now() + STARTUP_TIMEOUT;
        while !home.socket_path().exists() {
            assert!(!thread.is_finished(), "the daemon ended: {:?}", thread.join());
            assert!(Instant::now() < deadline, "the daemon did not start");
            thread::sleep(StdDuration::from_millis(5));
        }
        let events = handoff_receiver.recv().unwrap();
        Daemon {
            home,
            health,
            is_shadow,
            capabilities,
            events,
            commands,
            thread: Some(thread),
            directory: Some(directory),
        }
    }

    pub fn restart(mut self) -> Daemon {
        self.call(Stop {});
        self.thread.take().unwrap().join().unwrap().unwrap();
        Daemon::start_in(self.directory.take().unwrap(), self.capabilities, self.is_shadow)
    }

    pub fn write_policy(&self, policy: &str) {
        fs::write(&self.home.config, policy).unwrap();
    }

    pub fn send(&self, event: Event) {
        self.events.send(event);
    }

    pub fn report(&self, jobs: impl IntoIterator<Item = ExternalJob>) {
        self.send(Event::JobsObserved(jobs.into_iter().collect()));
    }

    fn try_call<C: Call>(&self, call: C) -> Result<C::Reply, ClientError> {
        Client::new(self.home.clone()).without_auto_start().call(&call)
    }

    pub fn call<C: Call>(&self, call: C) -> C::Reply {
        self.try_call(call).unwrap()
    }

    pub fn call_for_error<C: Call>(&self, call: C) -> ApiError {
        match self.try_call(call).map(drop) {
            Err(ClientError::Api(error)) => error,
            result => panic!("expected an API error from {}, got {result:?}", C::PATH),
        }
    }

    /// Asserts that the engine received exactly `expected` since the previous assertion.
    #[track_caller]
    pub fn assert_commands<const N: usize>(&self, expected: [Command; N]) {
        self.call(GetStatus {});
        assert_eq!(self.commands.try_iter().collect::<Vec<_>>(), expected);
    }

    pub fn list_active_jobs(&self) -> Vec<JobView> {
        self.call(ListJobs::default()).0
    }

    /// Lists every run of `job`, oldest first.
    pub fn list_runs(&self, job: impl Into<JobRef>) -> Vec<JobView> {
        let filter = Filter::from_job(job);
        self.call(ListHistory { filter, earlier_runs: true, ..ListHistory::default() }).0
    }

    pub fn list_states(&self, job: impl Into<JobRef>) -> Vec<JobState> {
        self.list_runs(job).iter().map(|view| view.state).collect()
    }

    /// Returns the latest run of `job`.
    pub fn get_job(&self, job: impl Into<JobRef>) -> JobView {
        self.list_runs(job).pop().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take()
            && self.try_call(Stop {}).is_ok()
        {
            let _ = thread.join();
        }
    }
}

pub fn build_inventory(node_names: &[&str]) -> Inventory {
    let build_node = |&name: &&str| Node {
        name: name.into(),
        cpus: NODE_CPUS,
        memory_mb: 4096,
        ..Node::default()
    };
    Inventory {
        cluster_name: "scripted".into(),
        nodes: node_names.iter().map(build_node).collect(),
        ..Inventory::default()
    }
}

/// Builds a job that needs a whole node for an hour, and whose start Slotwise decides. Its owner has
/// no uid.
pub fn build_pending_job(id: JobId) -> ExternalJob {
    let job = Job {
        id,
        name: "train".into(),
        user: "alice".into(),
        submitted: slotwise_model::now() + Duration::minutes(-10),
        request: Request { cpus: Cpus::Exactly(NODE_CPUS), ..Request::default() },
        time_limit: Some(Duration::hours(1)),
        ..Job::default()
    };
    ExternalJob {
        owner: Owner { name: job.user.clone(), unix: None },
        job,
        task: None,
        raw_id: id,
        external_id: Some(format!("pod-{id}").into()),
        restarts: 0,
        release_cause: None,
        state: build_pending_state(ExternalReason::default(), ControlMode::Managed),
    }
}

pub fn build_pending_state(reason: ExternalReason, control_mode: ControlMode) -> ExternalState {
    ExternalState::Pending { reason, expected_start: None, control_mode }
}

fn build_run(ExternalJob { job, .. }: &ExternalJob) -> RunView {
    let Cpus::Exactly(cpus) = job.request.cpus else { panic!("expected `Cpus::Exactly`") };
    let resources = Resources { cpus: cpus as i32, ..Resources::default() };
    let nodes = vec![NodeAllocation { node: "n1".into(), resources, gpu_model: None }];
    RunView { start: job.submitted + Duration::minutes(1), nodes, ..RunView::default() }
}

pub fn to_running(job: &ExternalJob) -> ExternalJob {
    ExternalJob { state: ExternalState::Running(build_run(job)), ..job.clone() }
}

pub fn to_ended(job: &ExternalJob, exit_code: u8) -> ExternalJob {
    let exit = Exit { code: exit_code, signal: 0 };
    let state = if exit.is_success() { JobState::Completed } else { JobState::Failed };
    let end = JobEnd { time: slotwise_model::now(), exit, ..JobEnd::default() };
    ExternalJob {
        state: ExternalState::Ended { state, run: Some(build_run(job)), end },
        ..job.clone()
    }
}

/// Builds the report of a job that was cancelled while pending.
pub fn to_cancelled(job: &ExternalJob) -> ExternalJob {
    let end = JobEnd { time: slotwise_model::now(), ..JobEnd::default() };
    ExternalJob {
        state: ExternalState::Ended { state: JobState::Cancelled, run: None, end },
        ..job.clone()
    }
}

pub fn get_first_run(job: impl Into<JobRef>) -> RunId {
    RunId { job: job.into(), restarts: 0 }
}
