//! Slurm's reason codes, as `squeue` prints them.

use slotwise_core::{
    AdmissionError, BlockingReservation, Entity, Hold, PendingReason, ReservationOwner,
    ResourceKind,
};

pub trait ReasonCode {
    /// Returns the code that Slurm gives a job that is pending for this reason.
    fn reason_code(&self) -> &str;
}

impl ReasonCode for PendingReason {
    fn reason_code(&self) -> &str {
        match self {
            PendingReason::Held { by: Hold::User | Hold::Restore } => "JobHeldUser",
            PendingReason::Held { by: Hold::Admin } => "JobHeldAdmin",
            PendingReason::BeginTime { .. } => "BeginTime",
            PendingReason::Dependency { .. } | PendingReason::DependencyUnconfirmed => "Dependency",
            PendingReason::DependencyNeverSatisfied { .. } => "DependencyNeverSatisfied",
            PendingReason::ArrayThrottle { .. } => "JobArrayTaskLimit",
            PendingReason::Limit(violation) => violation.reason_code(),
            PendingReason::Licenses(_) => "Licenses",
            PendingReason::PoolUserLimit { resource_kind: ResourceKind::Gpus, .. } => {
                "QOSMaxGRESPerUser"
            }
            PendingReason::PoolUserLimit { .. } => "QOSMaxCpuPerUserLimit",
            PendingReason::Invalid { error } => error.reason_code(),
            PendingReason::NodesUnavailable { .. }
            | PendingReason::Maintenance { .. }
            | PendingReason::Priority {
                blocking_reservation:
                    Some(BlockingReservation { owner: ReservationOwner::AdvanceReservation(_), .. }),
                ..
            } => "ReqNodeNotAvail",
            PendingReason::AdvanceReservation { .. } => "Reservation",
            PendingReason::Starting => "Starting",
            PendingReason::Preempting { .. }
            | PendingReason::Resources { .. }
            | PendingReason::PoolFull { .. } => "Resources",
            PendingReason::Priority { .. } | PendingReason::NotEligible { .. } => "Priority",
            PendingReason::StartRefused { .. } => "JobLaunchFailure",
            PendingReason::External { code } => code,
        }
    }
}

impl ReasonCode for AdmissionError {
    fn reason_code(&self) -> &str {
        match self {
            AdmissionError::Unknown(entity, _) | AdmissionError::Denied { entity, .. } => {
                match entity {
                    Entity::Account => "InvalidAccount",
                    Entity::Qos => "InvalidQOS",
                    Entity::Partition => "PartitionConfig",
                    Entity::Node | Entity::Gres => "BadConstraints",
                    Entity::License => "Licenses",
                }
            }
            AdmissionError::QosNotInPartition { .. } => "QOSNotAllowed",
            AdmissionError::AccountNotInPartition { .. } => "AccountNotAllowed",
            AdmissionError::PartitionDown(_) | AdmissionError::PartitionDraining(_) => {
                "PartitionDown"
            }
            AdmissionError::TooLong { entity: Entity::Account, .. } => {
                "AssocMaxWallDurationPerJobLimit"
            }
            AdmissionError::NoPartition => "PartitionConfig",
            AdmissionError::TooLong { entity: Entity::Qos, .. } => "QOSMaxWallDurationPerJobLimit",
            AdmissionError::TooLong { .. } => "PartitionTimeLimit",
            AdmissionError::Limit(violation) => violation.reason_code(),
            AdmissionError::TooManyLicenses { .. } => "Licenses",
            _ => "BadConstraints",
        }
    }
}
