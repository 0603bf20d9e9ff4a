//! The dashboard's calls to the daemon, and how long each response is cached.

use std::sync::Arc;
use std::time::Duration as StdDuration;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use slotwise_api::{
    Activity, Call, Client, ClusterView, Effect, Filter, ForecastList, GetActivity, GetCluster,
    GetPlan, GetPolicy, GetShadowReport, GetStatus, Home, IdleNode, JobView, ListForecasts,
    ListHistory, ListIdle, ListJobs, ListShares, NodeView, PlanView, ShadowReport, ShareView,
    Status,
};
use slotwise_core::insight::IdleResources;
use slotwise_core::{Duration, JobRef, Name, Policy, Resources};
use slotwise_model::JobState;

use super::cache::Cached;
use super::error::HttpError;
use super::job_index::JobIndex;
use super::load::{ClusterLoad, ResourceTotals};

/// The maximum number of ended jobs on the queue page.
const MAX_ENDED_JOBS: u32 = 1000;
/// How far ahead the plan page can look.
pub const HORIZON: Duration = Duration::days(7);

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lookback {
    Hour,
    Day,
    #[default]
    Week,
    Month,
}

/// In the order of [`Lookback`].
const LOOKBACKS: [Duration; 4] =
    [Duration::hours(1), Duration::days(1), Duration::days(7), Duration::days(30)];

/// The pending and running jobs and the nodes, fetched at about the same time.
pub struct ClusterSnapshot {
    pub cluster: ClusterView,
    idle: FxHashMap<Name, Vec<IdleResources>>,
    pub queue: JobIndex,
    pub load: ClusterLoad,
    has_private_jobs: bool,
}

impl ClusterSnapshot {
    pub fn get_idle_resources(&self, node: &Name) -> &[IdleResources] {
        self.idle.get(node).map_or(&[], Vec::as_slice)
    }

    /// Iterates over the visible jobs on `view`, each with its resources there.
    pub fn iter_allocations(
        &self,
        view: &NodeView,
    ) -> impl Iterator<Item = (&JobView, &Resources)> {
        view.jobs.iter().filter_map(|job| {
            let job = self.queue.get(*job)?;
            let allocation = job.run.as_ref()?.nodes.iter().find(|it| it.node == view.node.name)?;
            Some((job, &allocation.resources))
        })
    }

    /// Returns the resources of `view` that jobs hold which the dashboard's user may not see.
    pub fn get_private_allocation(&self, view: &NodeView) -> ResourceTotals {
        if !self.has_private_jobs {
            return ResourceTotals::default();
        }
        let visible = self.iter_allocations(view).map(|(_, resources)| resources.into());
        visible.fold(ResourceTotals::from(&view.allocated), ResourceTotals::subtract)
    }
}

pub struct DataSource {
    home: Home,
    status: Cached<Status>,
    pub snapshot: Cached<ClusterSnapshot>,
    pub ended: Cached<JobIndex>,
    pub forecasts: Cached<ForecastList>,
    pub plan: Cached<PlanView>,
    pub policy: Cached<Policy>,
    pub shares: Cached<Vec<ShareView>>,
    pub shadow: Cached<ShadowReport>,
    activity: [Cached<Activity>; 4],
}

impl DataSource {
    pub fn new(home: Home) -> DataSource {
        let ended = build_ended_jobs_call(Vec::new());
        DataSource {
            status: create_cache(&home, 1, |home| call_daemon(home, &GetStatus {})),
            snapshot: create_cache(&home, 1, fetch_snapshot),
            ended: create_cache(&home, 2, move |home| {
                Ok(JobIndex::from_ended(call_daemon(home, &ended)?.0))
            }),
            forecasts: create_cache(&home, 2, |home| call_daemon(home, &ListForecasts::default())),
            plan: create_cache(&home, 2, |home| call_daemon(home, &GetPlan { horizon: HORIZON })),
            policy: create_cache(&home, 10, |home| call_daemon(home, &GetPolicy {})),
            shares: create_cache(&home, 2, |home| call_daemon(home, &ListShares {})),
            shadow: create_cache(&home, 2, |home| call_daemon(home, &GetShadowReport {})),
            activity: LOOKBACKS.map(|duration| {
                create_cache(&home, 10, move |home| call_daemon(home, &GetActivity { duration }))
            }),
            home,
        }
    }

    /// Calls the daemon without caching, for a request that is specific to one client.
    pub fn call_uncached<C: Call>(&self, call: &C) -> Result<C::Reply, HttpError> {
        call_daemon(&self.home, call)
    }

    /// Fetches the ended jobs among `ids` that are too old to be in `recent`.
    pub fn fetch_older_jobs(
        &self,
        ids: Vec<JobRef>,
        recent: &JobIndex,
    ) -> Result<JobIndex, HttpError> {
        let mut jobs = match ids.is_empty() {
            true => Vec::new(),
            false => self.call_uncached(&build_ended_jobs_call(ids))?.0,
        };
        jobs.retain(|job| recent.get(job.job).is_none());
        Ok(JobIndex::from_ended(jobs))
    }

    pub fn get_status(&self) -> Result<Arc<Status>, HttpError> {
        self.status.get()
    }

    pub fn get_activity(&self, lookback: Lookback) -> Result<Arc<Activity>, HttpError> {
        self.activity[lookback as usize].get()
    }
}

/// An empty `jobs` selects every job.
fn build_ended_jobs_call(jobs: Vec<JobRef>) -> ListHistory {
    let states = JobState::ALL.iter().map(|(state, ..)| *state).filter(|it| it.has_ended());
    let filter = Filter { jobs, states: states.collect(), ..Filter::default() };
    ListHistory { filter, latest: Some(MAX_ENDED_JOBS), ..ListHistory::default() }
}

fn create_cache<T: Send + Sync + 'static>(
    home: &Home,
    min_ttl_seconds: u64,
    fetch: impl Fn(&Home) -> Result<T, HttpError> + Send + Sync + 'static,
) -> Cached<T> {
    let home = home.clone();
    Cached::new(StdDuration::from_secs(min_ttl_seconds), move || fetch(&home))
}

fn call_daemon<C: Call>(home: &Home, call: &C) -> Result<C::Reply, HttpError> {
    const { assert!(matches!(C::EFFECT, Effect::ReadOnly), "the dashboard is read-only") };
    Ok(Client::new(home.clone()).without_auto_start().call(call)?)
}

fn fetch_snapshot(home: &Home) -> Result<ClusterSnapshot, HttpError> {
    let (cluster, idle) = (call_daemon(home, &GetCluster {})?, call_daemon(home, &ListIdle {})?);
    let jobs = call_daemon(home, &ListJobs::default())?.0;
    let load = ClusterLoad::new(&cluster, &idle, &jobs);
    let idle = idle.into_iter().map(|IdleNode { node, parts }| (node, parts)).collect();
    let has_private_jobs = call_daemon(home, &GetStatus {})?.visibility.private_jobs;
    Ok(ClusterSnapshot {
        cluster,
        idle,
        queue: JobIndex::from_active(jobs),
        load,
        has_private_jobs,
    })
}
