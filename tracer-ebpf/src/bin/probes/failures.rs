//! Counts what the probes could not read or had no room for.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use pgstrace_ebpf::abi::counter::Counter;

use crate::asm::increment;

#[btf_map]
static COUNTERS: Array<u64, { Counter::ALL.len() }> = Array::new();

#[inline(always)]
pub fn count(counter: Counter) {
    if let Some(word) = COUNTERS.get_ptr_mut(counter as u32) {
        increment(word);
    }
}
