//! Fuzzes option values: output formats, sort orders, timestamps, signals and job ids.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| slotwise_compat::fuzzing::fuzz_option_value(text));
