//! Joins the calls that are blocked across two files of one recording. Each file lists them as in
//! flight at its end, but in the sum of both, that end is none.

use std::collections::BTreeMap;

use crate::model::{
    long_time::LongTime,
    record::{Header, PartialCall},
};

/// The streams so far that follow each other without a gap.
#[derive(Default)]
pub struct Recording {
    /// By the wall clock. `None` unless `record` wrote them.
    start_ns: Option<u64>,
    duration_ns: u64,
    /// What was in flight at the end of the latest one that is closed.
    in_flight: Vec<PartialCall>,
}

impl Recording {
    /// Whether a stream with this header goes on where the open one, of `duration_ns`, ends.
    pub fn is_continued_by(&self, duration_ns: u64, header: &Header) -> bool {
        let end_ns = self.start_ns.and_then(|start_ns| {
            start_ns
                .checked_add(self.duration_ns)?
                .checked_add(duration_ns)
        });
        header.recorded_as.is_some() && end_ns == Some(header.started_ns)
    }

    pub fn begin(&mut self, header: &Header) {
        if self.start_ns.is_none() {
            self.start_ns = header.recorded_as.as_ref().map(|_| header.started_ns);
        }
    }

    /// How much of a call that the open stream counts lies before all of these streams.
    pub fn time_before_start_ns(&self, call: &LongTime) -> u64 {
        let start_ns = call.start_ns.saturating_add_unsigned(self.duration_ns);
        LongTime { start_ns, ..*call }.before(0)
    }

    /// Takes a stream's partial calls, and returns those that the sum has.
    pub fn close(&mut self, mut calls: Vec<PartialCall>, stream: Ended) -> Vec<PartialCall> {
        if self.start_ns.is_none() {
            return calls;
        }
        self.duration_ns = self.duration_ns.saturating_add(stream.duration_ns);
        let earlier = std::mem::take(&mut self.in_flight);
        let mut earlier: BTreeMap<_, _> =
            earlier.into_iter().map(|call| (call.pid, call)).collect();
        for call in &mut calls {
            // At the very end of a recording, a call's time is already that of all files.
            let is_whole = call.observed_ns > stream.duration_ns;
            if (call.began_before_trace || is_whole)
                && let Some(before) = earlier.remove(&call.pid)
            {
                call.began_before_trace = before.began_before_trace;
                if !is_whole {
                    call.observed_ns = call.observed_ns.saturating_add(before.observed_ns);
                }
            }
            call.began_before_trace |= call.observed_ns > self.duration_ns;
            call.observed_ns = call.observed_ns.min(self.duration_ns);
        }
        // The others have returned and are counted, unless the file stops short of that.
        if !stream.is_whole {
            calls.extend(earlier.into_values());
        }
        match stream.is_continued {
            true => self
                .in_flight
                .extend(calls.extract_if(.., |call| call.in_flight_at_end)),
            false => *self = Self::default(),
        }
        calls
    }
}

#[derive(Clone, Copy)]
pub struct Ended {
    pub duration_ns: u64,
    /// It was not cut.
    pub is_whole: bool,
    pub is_continued: bool,
}
