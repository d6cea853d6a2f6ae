//! Pairs each wake-up in a timeline with what it led to.

use std::collections::HashMap;

use crate::{
    analysis::summary::Summary,
    model::{
        record::{Pid, SingleCall},
        role::Role,
    },
};

/// A worker that has slept again within this many calls found nothing to read.
const MOST_CALLS_BEFORE_READ: usize = 16;

/// By places in `Summary::events`.
#[derive(Debug, PartialEq)]
pub struct Handoff {
    pub signal: usize,
    /// An io worker's read, or else the wait that the signal ended.
    pub effect: usize,
    pub is_read: bool,
}

pub fn end_ns(call: &SingleCall) -> i64 {
    call.start_ns.saturating_add_unsigned(call.duration_ns)
}

pub fn find(summary: &Summary) -> Vec<Handoff> {
    let call = |place: usize| &summary.events[place].call;
    let mut by_process: HashMap<Option<Pid>, Vec<usize>> = HashMap::new();
    for place in 0..summary.events.len() {
        by_process.entry(call(place).1.pid).or_default().push(place);
    }
    let pair = |signal: usize| {
        let sent = &call(signal).1;
        let theirs = by_process
            .get(&Some(sent.woken?))
            .filter(|_| sent.woken != sent.pid)?;
        let first = theirs.partition_point(|&place| end_ns(&call(place).1) < sent.start_ns);
        // It is signalled once it has said that it will sleep, which may be just before it does.
        let wait = *theirs
            .get(first)
            .filter(|&&place| call(place).0.syscall.polls())?;
        let after = theirs[first + 1..].iter().take(MOST_CALLS_BEFORE_READ);
        let read = after
            .take_while(|&&place| !call(place).0.syscall.polls())
            .find(|&&place| {
                let row = &call(place).0;
                row.role.0 == Role::IO_WORKER && row.reads_relation()
            });
        Some(Handoff {
            signal,
            effect: *read.unwrap_or(&wait),
            is_read: read.is_some(),
        })
    };
    (0..summary.events.len()).filter_map(pair).collect()
}
