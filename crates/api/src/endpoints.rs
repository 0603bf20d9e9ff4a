//! The path, effect and reply type of each call.

use slotwise_core::insight::BackfillWindow;
use slotwise_core::{Duration, Policy};

use crate::activity::*;
use crate::audit::*;
use crate::call::{Call, CallVisitor, Effect};
use crate::calls::*;
use crate::cluster::*;
use crate::insight::*;
use crate::shadow::*;
use crate::view::*;

macro_rules! calls {
    ($($effect:ident $path:literal: $call:ty => $reply:ty $({ $method:item })?;)*) => {
        $(impl Call for $call {
            type Reply = $reply;
            const PATH: &'static str = concat!("/v1/", $path);
            const EFFECT: Effect = Effect::$effect;
            $($method)?
        })*

        pub(crate) fn visit_calls(visitor: &mut impl CallVisitor) {
            $(visitor.visit::<$call>();)*
        }
    };
}

calls! {
    ReadOnly "status": GetStatus => Status;
    Idempotent "jobs/submit": Submit => Submitted;
    ReadOnly "jobs/vet": ValidateJob => Submitted;
    ReadOnly "jobs/list": ListJobs => JobList;
    ReadOnly "jobs/history": ListHistory => JobList;
    ReadOnly "jobs/priorities": ListPriorities => Vec<PriorityView>;
    ReadOnly "jobs/wait": WaitForJob => JobView {
        fn long_poll_timeout(&self) -> Duration {
            self.timeout.unwrap_or(Duration::MAX)
        }
    };
    ReadOnly "jobs/why": ExplainJob => Explanation;
    ReadOnly "jobs/when": PredictStart => WhatIfReport;
    ReadOnly "jobs/forecasts": ListForecasts => ForecastList;
    ReadOnly "openings": ListBackfillWindows => Vec<BackfillWindow>;
    ReadOnly "nodes/idle": ListIdle => Vec<IdleNode>;
    NonIdempotent "jobs/change": ChangeJobs => ChangeResult;
    ReadOnly "cluster": GetCluster => ClusterView;
    Idempotent "nodes/state": SetNodeState => ();
    Idempotent "maintenance/set": SetMaintenance => Option<Vec<String>>;
    NonIdempotent "maintenance/remove": RemoveMaintenance => ();
    ReadOnly "plan": GetPlan => PlanView;
    ReadOnly "activity": GetActivity => Activity;
    ReadOnly "usage": ListUsage => Vec<UsageRow>;
    ReadOnly "shares": ListShares => Vec<ShareView>;
    ReadOnly "associations": ListAssociations => Vec<Association>;
    ReadOnly "policy": GetPolicy => Policy;
    Idempotent "policy/reload": Reload => ReloadResult;
    ReadOnly "shadow": GetShadowReport => ShadowReport;
    ReadOnly "audit": ListAuditEntries => Vec<AuditEntry>;
    NonIdempotent "audit/hand-back": RecordHandBack => ();
    NonIdempotent "stop": Stop => ();
}
