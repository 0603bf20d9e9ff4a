//! Fuzzes the Slurm engine's parsers of `scontrol`, `squeue` and `sacct` output.
#![no_main]

libfuzzer_sys::fuzz_target!(
    // Some rows make the engine run Slurm commands, so `PATH` must not contain any.
    // SAFETY: this runs before the first input, when no other thread reads the environment.
    init: unsafe { std::env::set_var("PATH", "/dev/null") },
    |text: &str| slotwise_slurm::fuzzing::fuzz_command_output(text)
);
