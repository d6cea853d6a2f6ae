//! Drops the statements and series that a part of a stream defines and does not use.

use std::collections::BTreeSet;

use crate::model::record::{Owner, Record, Series, SeriesId, StatementId};

/// What is left is numbered anew.
pub fn prune(stream: &mut Vec<Record>) {
    keep_used(
        stream,
        |record| matches!(record, Record::Series(_)),
        series_in,
    );
    keep_used(
        stream,
        |record| matches!(record, Record::Statement(_)),
        statements_in,
    );
}

fn keep_used(
    stream: &mut Vec<Record>,
    is_definition: fn(&Record) -> bool,
    uses: fn(&mut Record) -> Vec<&mut u32>,
) {
    let used = BTreeSet::from_iter(stream.iter_mut().flat_map(uses).map(|number| *number));
    let mut numbers = 0..;
    stream.retain(|record| {
        !is_definition(record) || numbers.next().is_some_and(|number| used.contains(&number))
    });
    let used = Vec::from_iter(used);
    for number in stream.iter_mut().flat_map(uses) {
        *number = used.partition_point(|other| other < number) as u32;
    }
}

fn series_in(record: &mut Record) -> Vec<&mut u32> {
    let ids: Vec<&mut SeriesId> = match record {
        Record::Interval(interval) => interval.calls.iter_mut().map(|(id, _)| id).collect(),
        Record::Retired(_, transfers) => transfers
            .iter_mut()
            .flat_map(|(from, to)| [from, to])
            .collect(),
        Record::SingleCalls(calls) => calls.iter_mut().map(|call| &mut call.series).collect(),
        _ => Vec::new(),
    };
    ids.into_iter().map(|id| &mut id.0).collect()
}

fn statements_in(record: &mut Record) -> Vec<&mut u32> {
    let owner = match record {
        Record::Interval(interval) => {
            return interval
                .replies
                .iter_mut()
                .map(|(id, _)| &mut id.0)
                .collect();
        }
        Record::SlowTrip(trip) => return vec![&mut trip.statement.0],
        Record::Series(Series::Row(owner, _) | Series::Measure(owner, _)) => owner,
        Record::Slow(call) => &mut call.owner,
        Record::Partial(call) => &mut call.owner,
        _ => return Vec::new(),
    };
    match owner {
        Owner::Statement(StatementId(number)) => vec![number],
        Owner::NonQuery(_) => Vec::new(),
    }
}
