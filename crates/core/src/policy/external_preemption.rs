//! The preemption that an external scheduler performs by itself, for a job that is started on busy
//! nodes.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Duration, Name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExternalPreemption {
    pub key: PreemptionKey,
    /// By the partition or QOS of the jobs that may be preempted.
    pub rules: BTreeMap<Name, PreemptionRule>,
}

/// What the names of an [`ExternalPreemption`] refer to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PreemptionKey {
    #[default]
    Partition,
    Qos,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PreemptionRule {
    /// The partitions or QOS whose jobs may preempt.
    pub preemptors: BTreeSet<Name>,
    /// The victim is suspended, which frees only its cores.
    pub suspends: bool,
    /// How long a job runs before it may be preempted.
    pub exempt_time: Duration,
}

impl ExternalPreemption {
    pub(crate) fn select_name<'a>(&self, partition: &'a Name, qos: &'a Name) -> &'a Name {
        match self.key {
            PreemptionKey::Partition => partition,
            PreemptionKey::Qos => qos,
        }
    }

    /// The rule for a job that runs in `partition` with `qos`, if it is preemptible.
    pub(crate) fn get_rule(&self, partition: &Name, qos: &Name) -> Option<&PreemptionRule> {
        self.rules.get(self.select_name(partition, qos))
    }

    /// The length of the longest chain of QOS that preempt `qos`. It is subtracted from the tier, so
    /// that a job never waits behind one that it may preempt.
    pub(crate) fn get_qos_depth(&self, qos: &Name) -> i32 {
        if self.key != PreemptionKey::Qos {
            return 0;
        }
        let (mut level, mut depth) = (BTreeSet::from([qos]), 0);
        // The bound ends a cycle.
        while depth < self.rules.len() {
            let rules = level.iter().filter_map(|name| self.rules.get(*name));
            level = rules.flat_map(|rule| &rule.preemptors).collect();
            if level.is_empty() {
                break;
            }
            depth += 1;
        }
        depth as i32
    }
}
