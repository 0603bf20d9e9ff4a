//! Maps `sacct` fields to the columns of an export.

use crate::table::{Column, Table};
use crate::trace::MissingColumns;

macro_rules! fields {
    ($($field:ident $name:literal)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub(super) enum Field { $($field,)* }

        impl Field {
            pub const ALL: [Field; NAMES.len()] = [$(Field::$field),*];
        }

        /// The columns that replay reads.
        pub(crate) const NAMES: [&str; [$($name),*].len()] = [$($name),*];
    };
}

fields! {
    JobId "JobID" JobIdRaw "JobIDRaw" JobName "JobName" User "User" Uid "UID" Account "Account"
    Qos "QOS" Partition "Partition" Cluster "Cluster" State "State"
    Submit "Submit" Eligible "Eligible" Start "Start" End "End" Elapsed "Elapsed"
    ElapsedRaw "ElapsedRaw" Suspended "Suspended" Timelimit "Timelimit" TimelimitRaw "TimelimitRaw"
    AllocTres "AllocTRES" ReqTres "ReqTRES" AllocGres "AllocGRES" ReqGres "ReqGRES"
    AllocCpus "AllocCPUS" NCpus "NCPUS" ReqCpus "ReqCPUS" ReqMem "ReqMem"
    AllocNodes "AllocNodes" NNodes "NNodes" ReqNodes "ReqNodes" NodeList "NodeList"
    Constraints "Constraints" Licenses "Licenses" Reservation "Reservation"
    ReservationId "ReservationId" McsLabel "McsLabel" SubmitLine "SubmitLine" Restarts "Restarts"
}

/// An export must have at least one column from each group.
const REQUIRED_FIELD_GROUPS: [&[Field]; 7] = [
    &[Field::JobId, Field::JobIdRaw],
    &[Field::User, Field::Uid],
    &[Field::Submit],
    &[Field::Start],
    &[Field::End, Field::Elapsed, Field::ElapsedRaw],
    &[Field::Timelimit, Field::TimelimitRaw],
    &[Field::AllocTres, Field::ReqTres, Field::AllocCpus, Field::NCpus, Field::ReqCpus],
];

const DEFAULT_COLUMN_WIDTH: usize = 10;

pub(super) struct Columns {
    indices: [Column; NAMES.len()],
}

impl Columns {
    pub fn from_table(table: &Table) -> Result<Columns, String> {
        // Fixed-width output truncates headings like any other cell.
        let truncate_heading =
            |name: &'static str| name.get(..DEFAULT_COLUMN_WIDTH).unwrap_or(name);
        let indices = NAMES.map(|name| table.find_column(&[name, truncate_heading(name)]));
        let is_missing = |group: &&&[Field]| group.iter().all(|f| indices[*f as usize].is_none());
        let missing =
            REQUIRED_FIELD_GROUPS.iter().filter(is_missing).map(|group| NAMES[group[0] as usize]);
        let missing: Vec<&str> = missing.collect();
        if !missing.is_empty() {
            let columns = if missing.len() == 1 { "column" } else { "columns" };
            let (missing, hint) = (missing.join(", "), super::format_export_hint());
            return Err(format!("this sacct export lacks the {columns} {missing}. {hint}"));
        }
        Ok(Columns { indices })
    }

    pub fn get_missing_columns(&self) -> MissingColumns {
        use Field::*;
        let lacks = |fields: &[Field]| self.find_first(fields).is_none();
        let lacks_tres = lacks(&[AllocTres, ReqTres]);
        MissingColumns {
            nodes: lacks_tres && lacks(&[AllocNodes, NNodes, ReqNodes, NodeList]),
            gpus: lacks_tres && lacks(&[AllocGres, ReqGres]),
            partitions: lacks(&[Partition]),
            allocation: lacks(&[AllocTres, AllocCpus, NCpus]),
        }
    }

    pub fn get(&self, field: Field) -> Column {
        self.indices[field as usize]
    }

    /// Returns the column of the first of `fields` that the export has.
    pub fn find_first(&self, fields: &[Field]) -> Column {
        fields.iter().find_map(|field| self.get(*field))
    }
}
