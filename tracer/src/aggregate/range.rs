//! Reads only a range of time from captures, as if they had been traces of just that range.
//!
//! Each end moves to the nearest edge of an interval, so adjacent ranges add up to the whole.

use std::{ops::Range, path::Path};

use anyhow::{Result, bail, ensure};

use super::{fold::Fold, pruning};
use crate::{
    capture::index::{Index, IndexedStream},
    model::{
        record::{Clock, Header, PartialCall, Record},
        time_range::{Time, TimeRange},
    },
    units::{self, SECOND_NS},
};

const DAY: u64 = 86_400 * SECOND_NS;

/// All the captures' time, by their clock.
struct Span {
    clock: Clock,
    start_ns: u64,
    end_ns: u64,
}

impl Span {
    fn of(indexes: &[Index]) -> Result<Self> {
        let streams = || indexes.iter().flat_map(|index| &index.streams);
        let clock = streams()
            .map(|stream| stream.header.clock)
            .max()
            .unwrap_or(Clock::Absent);
        ensure!(
            clock != Clock::Absent,
            "the capture has no times, so it has no ranges; record the log with strace -ttt -T"
        );
        ensure!(
            streams().all(|stream| stream.header.clock == clock),
            "the captures have different kinds of clock, so no one range fits them; give them one at a time"
        );
        let end_ns =
            |stream: &IndexedStream| stream.header.started_ns.saturating_add(duration_ns(stream));
        Ok(Self {
            clock,
            start_ns: streams()
                .map(|stream| stream.header.started_ns)
                .min()
                .unwrap_or(0),
            end_ns: streams().map(end_ns).max().unwrap_or(0),
        })
    }

    fn describe(&self) -> String {
        let [start, end] = [self.start_ns, self.end_ns].map(units::timestamp);
        let length = format!("0s to {:.1}s", (self.end_ns - self.start_ns) as f64 / 1e9);
        match self.clock {
            Clock::Unix => format!(
                "{}Z to {}Z, or {length}. Times of day are in UTC",
                &start[..19],
                &end[..19]
            ),
            Clock::TimeOfDay => format!("{} to {}, or {length}", &start[11..19], &end[11..19]),
            Clock::Elapsed | Clock::Absent => length,
        }
    }

    fn resolve(&self, time: Time) -> Result<u64> {
        match (time, self.clock) {
            (Time::Offset(offset_ns), _) => Ok(self.start_ns.saturating_add(offset_ns)),
            (Time::Unix(unix_ns), Clock::Unix) => Ok(unix_ns),
            (Time::OfDay(of_day_ns), Clock::Unix | Clock::TimeOfDay) => {
                self.on_nearest_day(of_day_ns)
            }
            _ => bail!(
                "the capture's clock cannot place such a time; it covers {}",
                self.describe()
            ),
        }
    }

    fn on_nearest_day(&self, of_day_ns: u64) -> Result<u64> {
        let first_day = (self.start_ns / DAY).saturating_sub(1);
        let times =
            (first_day..first_day + 4).map(|day| day.saturating_mul(DAY).saturating_add(of_day_ns));
        let distance = |at_ns: &u64| at_ns.abs_diff((*at_ns).clamp(self.start_ns, self.end_ns));
        ensure!(
            times.clone().filter(|at_ns| distance(at_ns) == 0).count() <= 1,
            "that time of day comes more than once, so give its date too; the capture covers {}",
            self.describe()
        );
        // Another day than the capture's own is meant only around midnight.
        let days = self.start_ns / DAY..=self.end_ns / DAY;
        let likely =
            times.filter(|at_ns| days.contains(&(at_ns / DAY)) || distance(at_ns) < DAY / 8);
        Ok(likely.min_by_key(distance).unwrap_or(0))
    }
}

fn duration_ns(stream: &IndexedStream) -> u64 {
    stream.edges_ns.last().copied().unwrap_or(0)
}

/// The number of the edge that is nearest to a time on the clock.
fn nearest_edge(stream: &IndexedStream, at_ns: u64) -> usize {
    let (edges_ns, offset_ns) = (
        &stream.edges_ns,
        at_ns.saturating_sub(stream.header.started_ns),
    );
    match edges_ns.partition_point(|&edge_ns| edge_ns <= offset_ns) {
        _ if at_ns <= stream.header.started_ns => 0,
        after if after == edges_ns.len() => after - 1,
        after if edges_ns[after] - offset_ns < offset_ns - edges_ns[after - 1] => after,
        after => after - 1,
    }
}

fn untraced_ns(streams: &[&IndexedStream], wanted_ns: Range<u64>) -> u64 {
    let traced_ns = streams.iter().map(|stream| {
        let end_ns = stream.header.started_ns.saturating_add(duration_ns(stream));
        end_ns
            .min(wanted_ns.end)
            .saturating_sub(stream.header.started_ns.max(wanted_ns.start))
    });
    traced_ns.fold(
        wanted_ns.end.saturating_sub(wanted_ns.start),
        u64::saturating_sub,
    )
}

pub fn read(paths: &[impl AsRef<Path>], range: TimeRange, fold: &mut Fold) -> Result<()> {
    let indexes = paths
        .iter()
        .map(|path| Index::of(path.as_ref()))
        .collect::<Result<Vec<_>>>()?;
    let span = Span::of(&indexes)?;
    let from_ns = range.from.map_or(Ok(0), |time| span.resolve(time))?;
    let to_ns = range.to.map_or(Ok(u64::MAX), |time| span.resolve(time))?;
    ensure!(
        from_ns < to_ns,
        "--from must be before --to; the capture covers {}",
        span.describe()
    );
    ensure!(
        from_ns < span.end_ns && to_ns > span.start_ns,
        "that range is outside the capture, which covers {}",
        span.describe()
    );
    let streams = Vec::from_iter(indexes.iter().flat_map(|index| &index.streams));
    // An end beyond a single trace just means its edge. Among several, it may be a time that was missed.
    let wanted_ns = |time: Option<Time>, at_ns: u64| {
        if time.is_some() && streams.len() > 1 {
            at_ns
        } else {
            at_ns.clamp(span.start_ns, span.end_ns)
        }
    };
    let wanted_ns = wanted_ns(range.from, from_ns)..wanted_ns(range.to, to_ns);
    fold.untraced_ns =
        Some(untraced_ns(&streams, wanted_ns)).filter(|&time_ns| time_ns > SECOND_NS);
    for index in indexes {
        let of_stream = |stream| nearest_edge(stream, from_ns)..nearest_edge(stream, to_ns);
        let chosen = Vec::from_iter(index.streams.iter().map(of_stream));
        let clips = (index.streams.iter().zip(&chosen)).filter(|(_, chosen)| !chosen.is_empty());
        let mut clips =
            Vec::from_iter(clips.map(|(stream, chosen)| Clip::new(stream, chosen, to_ns)))
                .into_iter();
        let mut clip = None;
        index.read(&chosen, |record| {
            if let Record::Header(header) = &record {
                clip = clips.next();
                let start_ns = header
                    .started_ns
                    .saturating_add(clip.as_ref().map_or(0, |clip| clip.kept_ns.start));
                fold.range_offset_ns
                    .get_or_insert(start_ns.saturating_sub(span.start_ns));
            }
            let kept = clip.as_ref().and_then(|clip| clip.apply(record));
            kept.map_or(Ok(()), |record| fold.push(record))
        })?;
    }
    ensure!(
        fold.range_offset_ns.is_some(),
        "nothing was traced in that range, or it is shorter than the capture's intervals, which are a second long, or up to ten in a long and busy capture; \
         the capture covers {}",
        span.describe()
    );
    Ok(())
}

/// Makes one stream's times count from the range's start, and drops what lies outside the range.
struct Clip {
    kept_ns: Range<u64>,
    stream_started_ns: u64,
    stream_ns: u64,
    /// The range goes on after the stream.
    is_outlasted: bool,
}

impl Clip {
    fn new(stream: &IndexedStream, chosen: &Range<usize>, to_ns: u64) -> Self {
        let (stream_started_ns, stream_ns) = (stream.header.started_ns, duration_ns(stream));
        Self {
            kept_ns: stream.edges_ns[chosen.start]..stream.edges_ns[chosen.end],
            is_outlasted: to_ns > stream_started_ns.saturating_add(stream_ns),
            stream_started_ns,
            stream_ns,
        }
    }

    /// What lies just outside the stream belongs to the range that has that edge.
    fn has(&self, at_ns: i64) -> bool {
        let at_ns = at_ns.max(0).cast_unsigned();
        self.kept_ns.contains(&at_ns)
            || at_ns >= self.stream_ns && self.kept_ns.end == self.stream_ns
    }

    fn apply(&self, mut record: Record) -> Option<Record> {
        match &mut record {
            Record::Header(Header { started_ns, .. }) => {
                *started_ns = started_ns.saturating_add(self.kept_ns.start)
            }
            Record::SlowTrip(trip) => self
                .has(trip.start_ns.saturating_add_unsigned(trip.duration_ns))
                .then_some(())?,
            Record::LongTimes(_, times) => times.retain(|time| time.before(self.kept_ns.end) > 0),
            Record::Checkpoint(checkpoint) => {
                self.has(
                    checkpoint
                        .unix_ns
                        .wrapping_sub(self.stream_started_ns)
                        .cast_signed(),
                )
                .then_some(())?;
            }
            Record::Partial(call) => self.clip(call)?,
            Record::Gap(..) => self.is_outlasted.then_some(())?,
            _ => {}
        }
        pruning::shift(&mut record, self.kept_ns.start);
        Some(record)
    }

    fn clip(&self, call: &mut PartialCall) -> Option<()> {
        let span_ns = match call.in_flight_at_end {
            true => self.stream_ns.saturating_sub(call.observed_ns)..self.stream_ns,
            false => 0..call.observed_ns,
        };
        call.observed_ns = (span_ns.end.min(self.kept_ns.end))
            .saturating_sub(span_ns.start.max(self.kept_ns.start));
        call.began_before_trace |= span_ns.start < self.kept_ns.start;
        call.in_flight_at_end |= span_ns.end > self.kept_ns.end;
        (call.observed_ns > 0 || self.has(span_ns.start.cast_signed())).then_some(())
    }
}
