//! The SQL normaliser.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pgstrace::fuzzing::sql(bytes));
