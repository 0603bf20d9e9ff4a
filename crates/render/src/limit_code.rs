//! Slurm's reason code for each kind of limit.

use slotwise_core::policy::LimitKind;
use slotwise_core::{LimitScope, LimitViolation, ResourceKind};

use crate::ReasonCode;

impl ReasonCode for LimitViolation {
    fn reason_code(&self) -> &str {
        let index = match self.resource_kind {
            ResourceKind::Cpus => 0,
            ResourceKind::MemoryMb => 1,
            ResourceKind::Nodes => 2,
            ResourceKind::Gpus | ResourceKind::Gres(_) => 3,
            ResourceKind::License(_) => 4,
            ResourceKind::Jobs => 5,
            ResourceKind::Submitted => 6,
        };
        let mut codes = list_codes(&self.scope, self.limit_kind).split_whitespace();
        codes.nth(index).filter(|code| *code != "-").unwrap_or("AccountingPolicy")
    }
}

/// The codes for cores, memory, nodes, generic resources, licenses, running jobs and submitted
/// jobs. `-` stands for a limit that Slurm does not have.
fn list_codes(scope: &LimitScope, kind: LimitKind) -> &'static str {
    use LimitKind::*;
    match (scope, kind) {
        (LimitScope::Partition(_), _) => "- - PartitionNodeLimit",
        (LimitScope::UserInQos(_), RunMinutesPerUser) => {
            "MaxCpuRunMinsPerUser MaxMemoryRunMinsPerUser MaxNodeRunMinsPerUser
             MaxGRESRunMinsPerUser MaxLicenseRunMinsPerUser"
        }
        (LimitScope::UserInQos(_), _) => {
            "QOSMaxCpuPerUserLimit QOSMaxMemoryPerUser QOSMaxNodePerUserLimit QOSMaxGRESPerUser
             QOSMaxLicensePerUser QOSMaxJobsPerUserLimit QOSMaxSubmitJobPerUserLimit"
        }
        (LimitScope::AccountInQos(_), RunMinutesPerAccount) => {
            "MaxCpuRunMinsPerAccount MaxMemoryRunMinsPerAccount MaxNodeRunMinsPerAccount
             MaxGRESRunMinsPerAccount MaxLicenseRunMinsPerAccount"
        }
        (LimitScope::AccountInQos(_), _) => {
            "MaxCpuPerAccount MaxMemoryPerAccount MaxNodePerAccount MaxGRESPerAccount
             MaxLicensePerAccount MaxJobsPerAccount MaxSubmitJobsPerAccount"
        }
        (LimitScope::Qos(_), RunMinutes) => {
            "QOSGrpCPURunMinutesLimit QOSGrpMemoryRunMinutes QOSGrpNodeRunMinutes
             QOSGrpGRESRunMinutes QOSGrpLicenseRunMinutes"
        }
        (LimitScope::Qos(_), PerJob) => {
            "QOSMaxCpuPerJobLimit QOSMaxMemoryPerJob QOSMaxNodePerJobLimit QOSMaxGRESPerJob
             QOSMaxLicensePerJob"
        }
        (LimitScope::Qos(_), PerNode) => "QOSMaxCpuPerNode QOSMaxMemoryPerNode - QOSMaxGRESPerNode",
        (LimitScope::Qos(_), MinutesPerJob) => {
            "QOSMaxCpuMinutesPerJobLimit QOSMaxMemoryMinutesPerJob QOSMaxNodeMinutesPerJob
             QOSMaxGRESMinutesPerJob QOSMaxLicenseMinutesPerJob"
        }
        (LimitScope::Qos(_), MinPerJob) => {
            "QOSMinCpuNotSatisfied QOSMinMemory QOSMinNode QOSMinGRES QOSMinLicense"
        }
        (LimitScope::Qos(_), _) => {
            "QOSGrpCpuLimit QOSGrpMemLimit QOSGrpNodeLimit QOSGrpGRES QOSGrpLicense
             QOSGrpJobsLimit QOSGrpSubmitJobsLimit"
        }
        (_, PerUser) => "- - - - - AssocMaxJobsLimit AssocMaxSubmitJobLimit",
        (_, RunMinutes) => {
            "AssocGrpCPURunMinutesLimit AssocGrpMemRunMinutes AssocGrpNodeRunMinutes
             AssocGrpGRESRunMinutes AssocGrpLicenseRunMinutes"
        }
        (_, PerJob) => {
            "AssocMaxCpuPerJobLimit AssocMaxMemPerJob AssocMaxNodePerJobLimit AssocMaxGRESPerJob
             AssocMaxLicensePerJob"
        }
        (_, PerNode) => "AssocMaxCpuPerNode AssocMaxMemPerNode - AssocMaxGRESPerNode",
        (_, MinutesPerJob) => {
            "AssocMaxCpuMinutesPerJobLimit AssocMaxMemMinutesPerJob AssocMaxNodeMinutesPerJob
             AssocMaxGRESMinutesPerJob AssocMaxLicenseMinutesPerJob"
        }
        _ => {
            "AssocGrpCpuLimit AssocGrpMemLimit AssocGrpNodeLimit AssocGrpGRES AssocGrpLicense
             AssocGrpJobsLimit AssocGrpSubmitJobsLimit"
        }
    }
}
