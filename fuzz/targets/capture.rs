//! The capture reader.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pgstrace::fuzzing::capture(bytes));
