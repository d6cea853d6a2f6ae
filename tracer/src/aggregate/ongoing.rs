//! Adds the calls that are still blocked to a snapshot of a live trace.

use super::pruning::Pruner;
use crate::model::{
    long_time::LongTime,
    measure::Measure,
    ongoing::Ongoing,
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
/// `end_ns` is that of the stream's last interval, or `None` if it has no budgets.
pub fn add(pruner: &mut Pruner<'_>, mut all: Vec<Ongoing>, end_ns: Option<u64>) {
    (all.iter_mut()).for_each(|ongoing| pruner.use_owner(&mut ongoing.call.owner));
    if let Some(end_ns) = end_ns {
        let measured = all
            .iter()
            .filter_map(|ongoing| Some((&ongoing.call, ongoing.measure()?)));
        let mut times = Vec::new();
        for ((call, measure), number) in measured.zip(pruner.next_series()..) {
            pruner
                .copy
                .push(Record::Series(Series::Measure(call.owner, measure)));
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
        pruner.copy.push(Record::LongTimes(u64::MAX, times));
    }
    (pruner.copy).extend(all.into_iter().map(|ongoing| Record::Partial(ongoing.call)));
}
