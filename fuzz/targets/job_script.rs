//! Fuzzes the `#SBATCH` and `#PBS` directives of a script, which covers every option of `sbatch`
//! and `qsub`.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| slotwise_compat::fuzzing::fuzz_job_script(bytes));
