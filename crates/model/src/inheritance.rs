//! The resource limits and umask that a job inherits from the submitting process.

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The soft limits that users commonly raise; null means unlimited. Limits with which sites
/// restrict login shells, such as CPU time and memory, are not propagated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ulimits {
    pub stack_bytes: Option<u64>,
    pub core_bytes: Option<u64>,
    pub open_files: Option<u64>,
}

impl Ulimits {
    pub fn current() -> Ulimits {
        Ulimits {
            stack_bytes: getrlimit(Resource::Stack).current,
            core_bytes: getrlimit(Resource::Core).current,
            open_files: getrlimit(Resource::Nofile).current,
        }
    }

    /// Sets the soft limits of this process, capped at its hard limits.
    pub fn apply_to_process(self) -> rustix::io::Result<()> {
        let set_limit = |resource, requested: Option<u64>| {
            let maximum = getrlimit(resource).maximum;
            let current = requested.into_iter().chain(maximum).min();
            setrlimit(resource, Rlimit { current, maximum })
        };
        set_limit(Resource::Stack, self.stack_bytes)?;
        set_limit(Resource::Core, self.core_bytes)?;
        set_limit(Resource::Nofile, self.open_files)
    }
}

/// Returns the umask. Reading it clears it briefly, so no other thread may be creating files.
pub fn read_umask() -> u32 {
    let mask = rustix::process::umask(Mode::empty());
    rustix::process::umask(mask);
    mask.bits()
}
