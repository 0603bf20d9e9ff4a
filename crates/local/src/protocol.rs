//! Messages between the daemon and a supervisor, and the entries of a supervisor's journal.
//! [`crate::wire`] defines their format.

use std::path::PathBuf;
use std::sync::Arc;

use slotwise_core::{Duration, JobId, Memory, Name, Time};
use slotwise_engine::{RunId, RunResult, StopCause};
use slotwise_model::{
    Bytes, Devices, LaunchOptions, Owner, Payload, SignalTarget, Step, UnixIds, Usage,
};
use slotwise_step::messages::PROTOCOL_VERSION;
use slotwise_step::pattern::PatternFields;

use crate::hardware::{DeviceNumber, Vendor};

/// The first argument with which the engine re-executes the binary as a supervisor.
pub const SUPERVISE: &str = "supervise";

pub enum Command {
    /// The reply to [`Report::Hello`], from version 2. It must not be sent to an older supervisor.
    Hello {
        version: u32,
    },
    /// The locks on the run's GPUs are attached as descriptors.
    Start {
        launch: Box<Launch>,
        /// `None` if equal to the previous run's payload, as for the tasks of an array.
        payload: Option<Arc<Payload>>,
        /// The runs whose ends the daemon has persisted.
        forget: Vec<RunId>,
    },
    Change(RunId, Change),
}

#[derive(Clone)]
pub enum Change {
    Signal(i32, SignalTarget),
    Stop {
        cause: StopCause,
        grace: Duration,
    },
    TimeLimit(Option<Duration>),
    /// Only a run's first warning is shown.
    Warn(String),
}

pub enum Report {
    /// The first message on each connection, sent after all commands of the previous connection
    /// have been read.
    Hello(Versioned<RunJournal>),
    Step(RunId, Step),
    Ended(RunEnd),
    /// A line for the daemon's log.
    LogMessage(String),
}

pub struct Launch {
    pub run: RunId,
    pub raw_id: JobId,
    pub name: Name,
    pub owner: Arc<Identity>,
    pub account: Name,
    pub qos: Name,
    pub partition: Name,
    pub cluster: Name,
    pub node: Name,
    pub start: Time,
    pub time_limit: Option<Duration>,
    pub memory: Memory,
    /// As in `--licenses`. `None` if the job has none.
    pub licenses: Option<String>,
    pub array: Option<ArrayShape>,
    pub details: Arc<LaunchOptions>,
    pub holder_pid: Option<u32>,
    pub devices: Devices,
    pub gpu_vendor: Vendor,
    pub constraints: ResourceConstraints,
    pub site: Arc<SiteConfig>,
}

impl Launch {
    pub fn build_pattern_fields(&self, step: Option<u32>) -> PatternFields {
        PatternFields {
            job: self.run.job,
            raw_id: self.raw_id,
            name: self.name.clone(),
            user: self.owner.name.clone(),
            node: self.node.clone(),
            step,
            rank: 0,
        }
    }
}

/// The Unix user as whom a job runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    pub name: Name,
    pub uid: u32,
    pub gid: u32,
    /// The name of `gid`.
    pub group: Name,
    /// All the user's groups.
    pub gids: Vec<u32>,
}

impl Identity {
    /// Returns `None` if `owner` is not a Unix user.
    pub fn from_owner(owner: &Owner) -> Option<Identity> {
        let UnixIds { uid, gid, group, gids } = owner.unix.clone()?;
        Some(Identity { name: owner.name.clone(), uid, gid, group, gids })
    }
}

#[derive(Clone, Copy)]
pub struct ArrayShape {
    pub count: usize,
    pub first: u32,
    pub last: u32,
    pub step: u32,
}

/// The resource constraints that are enforced on a run.
#[derive(Default)]
pub struct ResourceConstraints {
    /// The kernel's number for each of the run's CPUs. Empty if the run is not bound.
    pub cpus: Vec<u32>,
    pub memory_mb: Option<u32>,
    /// The path of the cgroup to create for the run.
    pub cgroup: Option<PathBuf>,
    /// The GPUs that the run may not open, if that is enforced. Its own GPUs are then numbered from
    /// 0.
    pub denied_devices: Option<Vec<DeviceNumber>>,
}

/// Settings that are the same for all runs.
#[derive(Default)]
pub struct SiteConfig {
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    pub kill_wait: Duration,
    /// `SLOTWISE_HOME`, if commands need it to find this daemon.
    pub home: Option<Bytes>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunJournal {
    pub current: Option<RunStart>,
    pub ended: Vec<RunEnd>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunStart {
    pub run: RunId,
    pub devices: Devices,
    /// `cgroup` and `marker` identify the run's processes if the supervisor is killed.
    pub cgroup: Option<PathBuf>,
    pub marker: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RunEnd {
    pub run: RunId,
    pub time: Time,
    pub result: RunResult,
    pub usage: Usage,
    pub steps: Vec<Step>,
}

impl RunEnd {
    /// Returns an end at the current time, with no usage and no steps.
    pub fn now(run: RunId, result: RunResult) -> RunEnd {
        RunEnd {
            run,
            time: slotwise_model::now(),
            result,
            usage: Usage::default(),
            steps: Vec::new(),
        }
    }
}

pub enum JournalEntry {
    Started(Versioned<RunStart>),
    Ended(Versioned<RunEnd>),
}

/// A value with the protocol version of the supervisor that wrote it.
pub struct Versioned<T> {
    pub version: u32,
    pub value: T,
}

impl<T> Versioned<T> {
    pub fn new(value: T) -> Versioned<T> {
        Versioned { version: PROTOCOL_VERSION, value }
    }
}
