//! Generates a random cluster, policy and workload from a seed.

use fastrand::Rng;
use slotwise_core::policy::Timestamp;
use slotwise_core::{
    Condition, Constraint, Cpus, Decision, Duration, JobId, JobRef, Memory, PendingReason, Time,
};

use crate::scenario::*;

pub const USERS: [&str; 5] = ["ann", "bob", "cat", "dan", "eve"];
/// The only user who owns nodes.
pub const OWNER: &str = USERS[0];
const JOB_COUNT: usize = 40;
/// The GPU types of one node, with the count and the memory in GB.
const MIXED_GPUS: [(&str, u16, u32); 6] = [
    ("t4", 1, 16),
    ("v100", 1, 16),
    ("l4", 2, 24),
    ("a100", 2, 40),
    ("a100", 1, 80),
    ("h100", 1, 80),
];
/// The unit of the generic resource "scratch", whose counts do not fit in 32 bits.
const SCRATCH_UNIT: u64 = 1 << 33;

/// The policy and workload features that are enabled.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    pub tiers: bool,
    pub preemption: bool,
    pub limits: bool,
    pub flood_control: bool,
    pub interactive_pool: bool,
    /// Jobs in the interactive pool's QOS.
    pub pool_jobs: bool,
    pub buy_in: bool,
    pub maintenance: bool,
    pub dependencies: bool,
    pub arrays: bool,
    /// Constraints, node lists, GPU models and the like.
    pub placement_options: bool,
    /// Requests for and limits on generic resources other than GPUs.
    pub gres: bool,
    pub licenses: bool,
}

pub struct ScenarioGenerator {
    pub rng: Rng,
    pub features: Features,
    /// The lines of the policy that set the order, backfill and placement.
    pub planner_policy: String,
    nodes: Nodes,
}

impl ScenarioGenerator {
    pub fn new(seed: u64) -> ScenarioGenerator {
        let mut rng = Rng::with_seed(seed);
        let [tiers, preemption, limits, flood_control, interactive_pool, buy_in, maintenance] =
            std::array::from_fn(|_| rng.bool());
        let [dependencies, arrays, placement_options, heterogeneous, gres, licenses] =
            std::array::from_fn(|_| rng.bool());
        // Above 64 nodes the search uses an index.
        let count = [1, 2, 3, 3, 4, 6, 9, 64, 70, 140][rng.usize(..10)];
        let nodes = (0..count).map(|index| build_node(index, heterogeneous, gres));
        let nodes = nodes.fold(Nodes(Vec::new()), Nodes::concat);
        let features = Features {
            tiers,
            preemption,
            limits,
            flood_control,
            interactive_pool,
            pool_jobs: interactive_pool,
            buy_in: buy_in && count > 2,
            maintenance,
            dependencies,
            arrays,
            placement_options,
            gres,
            licenses,
        };
        let mut generator =
            ScenarioGenerator { rng, features, planner_policy: String::new(), nodes };
        generator.planner_policy = generator.generate_planner();
        generator
    }

    /// The default policy with an interactive pool, maintenance and limits. Only `backfill.overdue` is
    /// changed, because a generated workload lasts about a day.
    pub fn with_default_policy(seed: u64) -> ScenarioGenerator {
        let mut generator = ScenarioGenerator::new(seed);
        generator.features = Features {
            limits: true,
            interactive_pool: true,
            pool_jobs: generator.rng.bool(),
            maintenance: true,
            ..generator.features
        };
        let overdue = generator.pick(&["20m", "2h", "6h"]);
        generator.planner_policy = format!("backfill.overdue = '{overdue}'");
        generator
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    pub fn node_count(&self) -> usize {
        self.nodes.0.len()
    }

    pub fn pick_node(&mut self) -> String {
        format!("n{}", self.rng.usize(..self.node_count()))
    }

    pub fn generate_planner(&mut self) -> String {
        match self.rng.u32(..8) {
            0 => format!(
                "preset = '{}'",
                self.pick(&["fifo", "easy", "multifactor", "largest-first"])
            ),
            1 | 2 => String::new(),
            _ => {
                let guarantee =
                    self.pick(&["promise = false, overdue = 'unlimited'", "overdue = '3h'"]);
                self.generate_planner_with(guarantee)
            }
        }
    }

    /// Generates a random order, depth, slack and placement, with `backfill` added to the backfill
    /// table.
    pub fn generate_planner_with(&mut self, backfill: &str) -> String {
        format!(
            "placement = '{}'
            priority.order = '{}'
            backfill = {{ reservations = {}, slack = {}, {backfill} }}",
            self.pick(&["packed", "first-fit"]),
            self.pick(&["learned", "multifactor", "submission", "largest-first", "shortest-first"]),
            self.pick(&[1, 1, 3, 100]),
            self.pick(&[0.0, 0.0, 0.5, 3.0]) * f64::from(!backfill.contains("promise = false")),
        )
    }

    pub fn build_scenario(&mut self) -> Scenario {
        let policy_text = self.generate_policy(Time(0));
        Scenario::new(self.nodes.clone(), &policy_text)
    }

    /// Generates a policy with new random values on each call, and prints it for failure diagnosis.
    pub fn generate_policy(&mut self, now: Time) -> String {
        let (features, count) = (self.features, self.node_count());
        let tier_step = i32::from(features.tiers);
        let mut policy_text = format!(
            "{}
            accounts.top.shares = 2
            accounts.lab = {{ parent = 'top', users = ['{OWNER}'] }}
            accounts.class = {{ parent = 'top', users = ['bob', 'cat'] }}
            qos.prod.users = ['*']
            qos.prod.tier = {tier_step}
            qos.demo = {{ users = ['*'], tier = {} }}
            qos.spot = {{ users = ['*'], preempt = 'requeue', grace = {} }}
            qos.filler = {{ users = ['*'], preempt = 'cancel', tier = {}, charge = 0 }}
            qos.shell.users = ['*']
            partitions.main.default = true
            partitions.front = {{ nodes = 'n[0-{}]', tier = {} }}\n",
            self.planner_policy.clone(),
            -tier_step,
            self.pick(&[0, 30, 900]),
            -tier_step,
            count / 2,
            self.rng.i32(0..=tier_step),
        );
        policy_text += &match features.flood_control {
            true => format!(
                "flood_control = {{ enabled = true, per_user = {}, per_account = 4 }}\n",
                self.rng.u32(1..4)
            ),
            false => "flood_control.enabled = false\n".to_owned(),
        };
        if features.licenses {
            let (matlab, abaqus) = (self.rng.u32(2..=6), self.rng.u32(1..=2));
            policy_text += &format!("licenses = {{ matlab = {matlab}, abaqus = {abaqus} }}\n");
        }
        if features.limits {
            policy_text += &self.generate_limits();
        }
        if features.interactive_pool {
            policy_text += &self.generate_pool_policy();
        }
        if features.buy_in {
            let nodes = format!("n[{}-{}]", count - count / 3, count - 1);
            policy_text += &format!(
                "buy_in.lab = {{ nodes = '{nodes}', accounts = ['lab'], guest_time = '2h' }}\n"
            );
        }
        if features.maintenance {
            let start = now + Duration::minutes(self.rng.i64(0..900));
            let [start, end] =
                [start, start + Duration::hours(2)].map(|it| String::from(Timestamp(it)));
            let nodes = format!("n[0-{}]", self.rng.usize(..count));
            policy_text += &format!(
                "maintenance.m = {{ nodes = '{nodes}', start = '{start}', end = '{end}' }}\n"
            );
        }
        println!("{count} nodes at {now:?}, {features:?}\n{policy_text}");
        policy_text
    }

    fn generate_limits(&mut self) -> String {
        let half = self.node_count().div_ceil(2);
        let mut choices =
            vec![("jobs", 3), ("cpus", 70 * half), ("gpus", 9 * half), ("nodes", 2 * half)];
        if self.features.gres {
            choices.extend([
                ("gres.fpga", 2 * half),
                ("gres.'fpga:u280'", half),
                ("gres.'gpu:a100'", 8 * half),
            ]);
        }
        if self.features.licenses {
            choices.extend([("licenses.matlab", 2), ("licenses.matlab", 3)]);
        }
        let mut limit = |key| {
            let (resource, max) = self.pick(&choices);
            format!("{key}.{resource} = {max}\n")
        };
        let keys =
            ["user_limits", "accounts.top.limits", "qos.shell.user_limits", "qos.prod.limits"];
        keys.map(&mut limit).concat() + &format!("users.dan.limits.memory = '{}G'\n", 400 * half)
    }

    fn generate_pool_policy(&mut self) -> String {
        let schedule = ", schedule = { time_zone = 'UTC', from = '03:00', until = '11:00' }";
        format!(
            "reserve = {{ qos = 'shell', size = '{}%', layout = '{}', lend = {}{}{}{} }}\n",
            self.pick(&[5, 25]),
            self.pick(&["floating", "floating", "spread"]),
            self.rng.bool(),
            self.pick(&["", ", ceiling = '50%'"]),
            self.pick(&["", ", per_user = 2"]),
            self.pick(&["", "", schedule]),
        )
    }

    /// The scheduler may reject the generated job.
    pub fn generate_job(&mut self, scenario: &Scenario) -> JobSpec {
        let (features, count) = (self.features, self.node_count() as u32);
        let minutes = self.pick(&[7, 30, 60, 65, 120, 300, 600]);
        let mut spec = new_job(self.pick(&USERS)).time_limit(&format!("{minutes}m"));
        spec.run_time = self.rng.bool().then(|| Duration(self.rng.i64(1..=minutes * 60)));
        spec = match self.rng.u32(..6) {
            0 => spec.cpus(self.rng.u32(1..=16)).memory_gb(self.rng.u32(..64)),
            1 => spec.gpus(1).cpus(self.rng.u32(1..=32)),
            _ => spec.gpus(self.pick(&[1, 2, 4, 7, 8, 8])),
        };
        if self.rng.bool() || count > 9 {
            spec = spec.nodes(self.rng.u32(1..=count.div_ceil(2) + 1));
        }
        spec = match self.rng.u32(..10) {
            0 | 1 => spec.qos("prod"),
            2 => spec.qos("demo"),
            3 | 4 if features.preemption => spec.qos(self.pick(&["spot", "spot", "filler"])),
            5 | 6 if features.pool_jobs => spec.qos("shell").nodes(1).gpus(self.pick(&[1, 1, 2])),
            _ => spec,
        };
        if self.one_in(5) {
            let memory = [
                Memory::PerCpu(self.rng.u32(1..=12) * GB),
                Memory::PerGpu(self.rng.u32(1..=80) * GB),
            ];
            spec.job.request.memory = self.pick(&memory);
        }
        if features.gres {
            spec = self.add_gres(spec);
        }
        if features.licenses {
            spec = self.add_licenses(spec);
        }
        if features.placement_options {
            spec = self.add_placement_option(spec, scenario.now);
        }
        if features.arrays && self.one_in(6) {
            spec = spec.array(self.pick(&[1, 3, 6]), self.pick(&[None, Some(1), Some(2)]));
        }
        while features.dependencies && !scenario.specs.is_empty() && self.one_in(4) {
            let any = self.one_in(3);
            spec = spec.depends_on(self.generate_condition(scenario));
            spec.job.dependency.iter_mut().for_each(|dependency| dependency.any = any);
        }
        if self.one_in(6) { spec.failing() } else { spec }
    }

    fn add_gres(&mut self, spec: JobSpec) -> JobSpec {
        let spec = match self.rng.u32(..8) {
            0 | 1 => spec.gres("fpga", self.rng.u64(1..=3)),
            2 => spec.gres(self.pick(&["fpga:u250", "fpga:u280"]), self.rng.u64(1..=2)),
            3 => spec.gres("fpga:u250", 1).gres("fpga:u280", 1),
            _ => spec,
        };
        if self.one_in(4) { spec.gres("scratch", self.rng.u64(1..=4) * SCRATCH_UNIT) } else { spec }
    }

    fn add_licenses(&mut self, spec: JobSpec) -> JobSpec {
        let spec = if self.rng.bool() { spec.license("matlab", self.rng.u32(1..=3)) } else { spec };
        if self.one_in(5) { spec.license("abaqus", 1) } else { spec }
    }

    fn add_placement_option(&mut self, mut spec: JobSpec, now: Time) -> JobSpec {
        let job = &mut spec.job;
        match self.rng.u32(..20) {
            0 => job.request.constraint = Some(Constraint::Feature("ib".into())),
            1 => job.request.include = vec![self.pick_node().into()],
            2 => job.request.exclude = vec![self.pick_node().into()],
            3 => job.request.exclusive = true,
            4 => {
                job.request.gpu_model =
                    Some(self.pick(&["a100", "a100", "l4", "l4", "h100"]).into())
            }
            5 => job.request.gpu_memory_mb = Some(30 * GB),
            6 => job.request.memory = Memory::All,
            7 => job.request.cpus = Cpus::Share { at_least: 12 },
            8 => job.partitions = vec!["front".into()],
            9 | 10 => job.partitions = vec!["main".into(), "front".into()],
            11 => job.begin = Some(now + Duration::minutes(50)),
            _ => {}
        }
        spec
    }

    fn generate_condition(&mut self, scenario: &Scenario) -> Condition {
        let id = JobId((scenario.specs.len() as u64).saturating_sub(self.rng.u64(..6)).max(1));
        let task = scenario.specs[&id].job.array.as_ref().filter(|_| self.rng.bool()).map(|_| 0);
        let target = JobRef { id, task };
        self.pick(&[
            Condition::Started(target),
            Condition::Succeeded(target),
            Condition::Failed(target),
            Condition::Ended(target),
            Condition::Corresponding(id),
            Condition::Singleton,
        ])
    }

    /// Submits jobs faster than they end. `check` runs after each cycle, and may modify `scenario`
    /// if it then runs a cycle itself.
    pub fn run_workload(
        &mut self,
        scenario: &mut Scenario,
        mut check: impl FnMut(&mut ScenarioGenerator, &mut Scenario, &[Decision]),
    ) {
        for _ in 0..JOB_COUNT {
            let arrival =
                scenario.now + Duration(self.rng.i64(0..1500) * i64::from(self.rng.bool()));
            while let Some(time) = scenario.get_next_event_time().filter(|time| *time < arrival) {
                scenario.jump_to(time);
                let decisions = scenario.run_cycle();
                check(self, scenario, &decisions);
            }
            scenario.jump_to(arrival);
            let spec = self.generate_job(scenario);
            _ = scenario.try_add_job(spec);
            let decisions = scenario.run_cycle();
            check(self, scenario, &decisions);
        }
    }
}

fn build_node(index: usize, is_heterogeneous: bool, has_gres: bool) -> Nodes {
    let name = format!("n{index}");
    let node = match index % 5 {
        1 if is_heterogeneous => {
            build_cpu_nodes(&name).cpus(32).gpus("a100", 4, 40).gpus("l4", 4, 24)
        }
        2 if is_heterogeneous => MIXED_GPUS.into_iter().fold(
            build_cpu_nodes(&name).cpus(64).memory_gb(512),
            |node, (model, count, memory_gb)| node.gpus(model, count, memory_gb),
        ),
        3 if is_heterogeneous => build_cpu_nodes(&name),
        _ => build_gpu_nodes(&name),
    };
    let node = match index % 4 {
        0 if has_gres => {
            node.gres("fpga:u250", 2).gres("fpga:u280", 2).gres("scratch", 4 * SCRATCH_UNIT)
        }
        1 if has_gres => node.gres("scratch", 5 * SCRATCH_UNIT).gres("fpga:u280", 3),
        2 if has_gres => node.gres("fpga:u250", 1).gres("fpga", 2),
        _ => node,
    };
    if index.is_multiple_of(3) { node.feature("ib") } else { node }
}

/// Runs without arrivals until only jobs that can never start remain.
pub fn drain_queue(scenario: &mut Scenario, mut check: impl FnMut(&mut Scenario, &[Decision])) {
    let deadline = scenario.scheduler.now() + Duration::days(60);
    loop {
        let decisions = scenario.run_cycle();
        check(scenario, &decisions);
        let remaining_job =
            scenario.running.keys().next().copied().or_else(|| find_runnable_job(scenario));
        let Some(remaining_job) = remaining_job else { return };
        match scenario.get_next_event_time().filter(|time| *time < deadline) {
            Some(time) => scenario.jump_to(time),
            None => {
                panic!(
                    "{:?} never starts: {:?}",
                    scenario.get_job(remaining_job).clone(),
                    scenario.get_reason(remaining_job)
                )
            }
        }
    }
}

fn find_runnable_job(scenario: &mut Scenario) -> Option<JobRef> {
    scenario.get_pending_jobs().into_iter().find(|job| {
        use PendingReason::{Dependency, DependencyNeverSatisfied, Invalid};
        !matches!(
            scenario.get_reason(*job),
            Invalid { .. } | Dependency { .. } | DependencyNeverSatisfied { .. }
        )
    })
}
