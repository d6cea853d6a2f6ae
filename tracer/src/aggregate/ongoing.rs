//! Adds the calls that are still blocked to a snapshot of a live trace.

use crate::model::{
    calls::Calls,
    measure::Measure,
    ongoing::Ongoing,
    quality::Instrument,
    record::{Owner, Record, Series, SeriesId},
    role::Role,
};

impl Ongoing {
    fn measures(&self) -> Vec<Measure> {
        match (self.call.owner, self.call.row.role.0.as_str()) {
            (Owner::NonQuery(_), _) | (_, Role::IO_WORKER) => Vec::new(),
            (_, Role::PARALLEL_WORKER) => vec![Measure::Parallel(self.part)],
            _ => vec![Measure::Spent(self.part), Measure::UnfinishedTrip],
        }
    }
}

/// Adds their time to the budgets, as the end of a trace does. Only `length_ns` of it counts, or a
/// session that has been stuck for an hour would outweigh all else in any ten seconds.
pub fn add(stream: &mut Vec<Record>, all: Vec<Ongoing>, length_ns: u64) {
    let has_budgets =
        matches!(stream.first(), Some(Record::Header(header)) if header.has(Instrument::Budgets));
    let last = stream
        .iter()
        .rposition(|record| matches!(record, Record::Interval(_)));
    // The last interval moves to the end, since it is to use the series defined here.
    if let Some(Record::Interval(mut interval)) = last
        .filter(|_| has_budgets)
        .map(|index| stream.remove(index))
    {
        let defined = stream
            .iter()
            .filter(|record| matches!(record, Record::Series(_)))
            .count() as u32;
        let each = all.iter().flat_map(|ongoing| {
            ongoing
                .measures()
                .into_iter()
                .map(move |measure| (&ongoing.call, measure))
        });
        for ((call, measure), number) in each.zip(defined..) {
            stream.push(Record::Series(Series::Measure(call.owner, measure)));
            let mut time = Calls::default();
            time.latency.record_in_sum(call.observed_ns.min(length_ns));
            interval.calls.push((SeriesId(number), time));
        }
        stream.push(Record::Interval(interval));
    }
    stream.extend(all.into_iter().map(|ongoing| Record::Partial(ongoing.call)));
}
