//! Adds the calls that are still blocked to a snapshot of a live trace.

use crate::model::{
    long_time::LongTime,
    measure::Measure,
    ongoing::Ongoing,
    quality::Instrument,
    record::{Owner, Record, Series, SeriesId},
    role::Role,
};

impl Ongoing {
    fn measure(&self) -> Option<Measure> {
        match (self.call.owner, self.call.row.role.0.as_str()) {
            (Owner::NonQuery(_), _) | (_, Role::IO_WORKER) => None,
            (_, Role::PARALLEL_WORKER) => Some(Measure::Parallel(self.part)),
            _ => Some(Measure::Spent(self.part)),
        }
    }
}

/// Adds their time to the budgets, as times that no interval has counted yet. So only what lies
/// within the stream counts, and a session that has been stuck for an hour does not outweigh all else.
pub fn add(stream: &mut Vec<Record>, all: Vec<Ongoing>) {
    let has_budgets =
        matches!(stream.first(), Some(Record::Header(header)) if header.has(Instrument::Budgets));
    let end_ns = stream.iter().rev().find_map(|record| match record {
        Record::Interval(interval) => Some(interval.end_ns),
        _ => None,
    });
    if let Some(end_ns) = end_ns.filter(|_| has_budgets) {
        let defined = stream
            .iter()
            .filter(|record| matches!(record, Record::Series(_)))
            .count() as u32;
        let measured = all
            .iter()
            .filter_map(|ongoing| Some((&ongoing.call, ongoing.measure()?)));
        let mut times = Vec::new();
        for ((call, measure), number) in measured.zip(defined..) {
            stream.push(Record::Series(Series::Measure(call.owner, measure)));
            times.push(LongTime {
                measure: SeriesId(number),
                start_ns: end_ns
                    .cast_signed()
                    .saturating_sub_unsigned(call.observed_ns),
                length_ns: call.observed_ns,
                time_ns: call.observed_ns,
                call: None,
            });
        }
        stream.push(Record::LongTimes(u64::MAX, times));
    }
    stream.extend(all.into_iter().map(|ongoing| Record::Partial(ongoing.call)));
}
