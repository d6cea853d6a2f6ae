//! Corrections that need the whole profile, so they are made after the last record.

use std::collections::HashSet;

use super::profile::{Profile, Query};
use crate::model::{
    calls::Rows,
    client::ClientFilter,
    measure::Measure,
    part::Part,
    quality::Instrument,
    record::{Replies, Scope, Source, Statement},
};

pub fn finish(profile: &mut Profile, statements: &[(Statement, Replies)], filter: &ClientFilter) {
    let totals = profile.totals();
    profile.uses_io_uring = profile.header.server.uses_io_uring()
        || totals.0.keys().any(|key| key.syscall.0 == "io_uring_enter");
    drop_empty_queries(profile, statements, filter);
    if profile.range_offset_ns.is_some() {
        drop_what_is_outside_range(profile);
    }
    if lacks_replies(&profile.header.scope, &totals) {
        profile
            .queries
            .iter_mut()
            .for_each(|query| query.replies = None);
    }
    if !profile.header.has(Instrument::DeviceBytes) {
        forget_device_bytes(profile);
    }
}

/// Whether it is a log from which strace's `-e` left out what ends a round trip.
fn lacks_replies(scope: &Scope, totals: &Rows) -> bool {
    let calls = |names: &str| totals.sum_where(|key| key.syscall.is_among(names));
    let requests = calls("recv recvfrom");
    let has_had_several =
        requests.count.saturating_sub(requests.errors) > 1 || scope.syscalls.is_some();
    scope.imported && calls("send sendto").count == 0 && has_had_several
}

/// Only some of the summed captures may have them, and a partial sum would read as the whole.
fn forget_device_bytes(profile: &mut Profile) {
    let of_queries = profile.queries.iter_mut().map(|query| &mut query.rows);
    let rows = of_queries.chain(profile.non_query.values_mut());
    let of_processes = profile
        .processes
        .iter_mut()
        .flat_map(|process| process.calls.values_mut());
    for calls in rows
        .flat_map(|rows| rows.0.values_mut())
        .chain(of_processes)
    {
        calls.device_bytes = None;
    }
}

fn drop_what_is_outside_range(profile: &mut Profile) {
    profile
        .processes
        .retain(|process| !process.calls.is_empty());
    // A capture lists a round trip only if it was among the slowest so far. Of a range's own
    // slowest, only the first can be known to be there.
    for query in &mut profile.queries {
        let slowest_ns = query.measures.get(Measure::RoundTrip).latency.max_ns;
        query
            .slowest_trips
            .retain(|trip| trip.duration_ns == slowest_ns);
    }
}

/// A query with no calls is kept, to show that it was running. It is dropped if its calls were
/// counted under its query id instead, may have been lost, or were made at another time or for
/// another client.
fn drop_empty_queries(
    profile: &mut Profile,
    statements: &[(Statement, Replies)],
    filter: &ClientFilter,
) {
    let uncounted = profile.partial_calls_by_query();
    let has_calls = |query: &Query| {
        !query.rows.0.is_empty()
            || query
                .replies
                .is_some_and(|replies| replies != Replies::default())
            || uncounted.contains_key(&query.name)
            // In a pipeline, a statement can run without making a call of its own.
            || query.measures.time_ns(Measure::Spent(Part::OutsideSyscalls)) > 0
            || query.name.is_of_other_clients()
    };
    let with_ids = statements
        .iter()
        .filter(|(statement, _)| statement.query_id.is_some());
    let texts_with_ids: HashSet<_> = with_ids.map(|(statement, _)| &statement.text).collect();
    let complete =
        profile.quality.is_complete() && profile.range_offset_ns.is_none() && !filter.narrows();
    // A transaction that began before the trace names the statement that it ran last.
    let early = profile
        .transactions
        .iter()
        .filter(|sums| sums.began_before_trace);
    let named = early.flat_map(|sums| sums.earlier.iter().flatten().chain([&sums.last]).flatten());
    let only_named: HashSet<_> = named.collect();
    // strace defines each text that it reads, and may then charge a better one, or none.
    let defines_unused = profile.header.source == Source::Strace;
    profile.queries.retain(|query| {
        if defines_unused && query.measures.0.is_empty() {
            return has_calls(query);
        }
        let superseded = query.name.query_id.is_none() && texts_with_ids.contains(&query.name.text);
        !superseded && complete && !only_named.contains(&query.name) || has_calls(query)
    });
}
