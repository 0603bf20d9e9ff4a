//! The listings of queues and of the server: `qstat -Q`, `-q` and `-B`.

use slotwise_api::{Filter, PartitionView};
use slotwise_core::{Duration, Name};

use super::record::{Job, Record, format_hms};
use crate::console::Console;
use crate::failure::Failure;
use crate::layout::Field;
use crate::slurm::list_jobs;
use crate::version::PBS_VERSION;

const QUEUE_HEADING: &str = "\
Queue              Max   Tot Ena Str   Que   Run   Hld   Wat   Trn   Ext Type
---------------- ----- ----- --- --- ----- ----- ----- ----- ----- ----- ----";
const QUEUE_LIMITS_HEADING: &str = "\
Queue            Memory CPU Time Walltime Node   Run   Que   Lm  State
---------------- ------ -------- -------- ---- ----- ----- ----  -----";
const SERVER_HEADING: &str = "\
Server             Max   Tot   Que   Run   Hld   Wat   Trn   Ext Status
---------------- ----- ----- ----- ----- ----- ----- ----- ----- -----------";

/// A queue or the server, with the state letters of its jobs.
pub struct Summary {
    name: Name,
    states: String,
    max_walltime: Option<Duration>,
    default_queue: Option<Name>,
}

impl Summary {
    pub fn from_queues(queues: &[PartitionView], jobs: &[Job]) -> Vec<Summary> {
        let summarize_queue = |queue: &PartitionView| {
            let members = jobs.iter().filter(|job| job.view.partitions.contains(&queue.name));
            Summary {
                name: queue.name.clone(),
                states: members.map(|job| job.state).collect(),
                max_walltime: queue.rules.max_time.filter(|limit| *limit != Duration::MAX),
                default_queue: None,
            }
        };
        queues.iter().map(summarize_queue).collect()
    }

    pub fn from_server(server: &Name, queues: &[PartitionView], jobs: &[Job]) -> Summary {
        let default_queue = queues.iter().find(|queue| queue.rules.default);
        Summary {
            name: server.clone(),
            states: jobs.iter().map(|job| job.state).collect(),
            max_walltime: None,
            default_queue: Some(default_queue.map(|queue| queue.name.clone()).unwrap_or_default()),
        }
    }

    pub fn to_record(&self) -> Record<'_> {
        Record::new(self.name.to_string(), self, SUMMARY)
    }

    fn format_state_counts(&self) -> String {
        ["Q", "RB", "H", "W", "T", "E"]
            .map(|states| format!("{:5}", self.count_jobs(states)))
            .join(" ")
    }

    fn count_jobs(&self, states: &str) -> usize {
        self.states.matches(|state| states.contains(state)).count()
    }
}

const SUMMARY: &[Field<Summary>] = fields! { s;
    "queue_type" => s.default_queue.is_none().then_some("Execution");
    "server_state" => s.default_queue.as_ref().map(|_| "Active");
    "total_jobs" => s.states.len();
    "state_count" => ["Transit", "Queued", "Held", "Waiting", "Running", "Exiting", "Begun"]
        .map(|state| format!("{state}:{}", s.count_jobs(&state[..1])))
        .join(" ");
    "default_queue" => s.default_queue.as_ref();
    "resources_max.walltime" => s.max_walltime.map(format_hms);
    "enabled" => s.default_queue.is_none().then_some("True");
    "started" => s.default_queue.is_none().then_some("True");
    "pbs_version" => s.default_queue.as_ref().map(|_| PBS_VERSION);
};

pub fn list_active_jobs(server: &Name, console: &mut Console) -> Result<Vec<Job>, Failure> {
    Ok(Job::from_views(&list_jobs(console, &Filter::default(), None, false)?, false, server))
}

pub fn print_queue_table(queues: &[Summary], console: &mut Console) -> Result<(), Failure> {
    console.print_line(QUEUE_HEADING)?;
    queues.iter().try_for_each(|queue| {
        let (name, total, counts) = (&*queue.name, queue.states.len(), queue.format_state_counts());
        console.print_line(format_args!("{name:16}     0 {total:5} yes yes {counts} Exec"))
    })
}

pub fn print_server_table(server: &Summary, console: &mut Console) -> Result<(), Failure> {
    let (name, total, counts) = (&*server.name, server.states.len(), server.format_state_counts());
    console.print_line(format_args!("{SERVER_HEADING}\n{name:16}     0 {total:5} {counts} Active"))
}

pub fn print_queue_limits(
    queues: &[Summary],
    server: &str,
    console: &mut Console,
) -> Result<(), Failure> {
    console.print_line(format_args!("\nserver: {server}\n\n{QUEUE_LIMITS_HEADING}"))?;
    let (mut total_running, mut total_queued) = (0, 0);
    for queue in queues {
        let (name, running, queued) =
            (&*queue.name, queue.count_jobs("RBE"), queue.count_jobs("QHW"));
        let walltime = queue.max_walltime.map_or("   --   ".into(), format_hms);
        console.print_line(format_args!(
            "{name:16}   --      --    {walltime}  --  {running:5} {queued:5}   --   E R"
        ))?;
        total_running += running;
        total_queued += queued;
    }
    console
        .print_line(format_args!("{0:47}----- -----\n{0:47}{total_running:5} {total_queued:5}", ""))
}
