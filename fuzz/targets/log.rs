//! The importer of strace logs.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pgstrace::fuzzing::log(bytes));
