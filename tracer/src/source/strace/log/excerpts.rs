//! Finds where one excerpt ends and another begins. Each becomes a record stream of its own, so the
//! time between them is in no figure.

use crate::source::strace::{
    pipeline::Pipeline,
    syntax::{
        line::{Body, Line, Stamp},
        number::SECOND_NS,
    },
};

/// What stands between the previous line of the trace and the next.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Between {
    #[default]
    Nothing,
    EmptyLine,
    /// A sentence, or strace's message that it detached.
    Text,
    /// A mark such as `...`.
    Omission,
}

impl Between {
    /// The shortest silence that ends an excerpt.
    fn shortest_gap_ns(self) -> u64 {
        match self {
            Self::Nothing => 600 * SECOND_NS,
            Self::EmptyLine | Self::Text => 5 * SECOND_NS,
            Self::Omission => SECOND_NS,
        }
    }
}

/// A query that makes no call for this long may be computing, or the log may have been cut.
const DOUBTFUL_SILENCE_NS: u64 = 60 * SECOND_NS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// Another excerpt begins, and the text says so.
    Marked,
    /// Only the times suggest that another excerpt begins.
    Unmarked,
    /// A long silence that is taken to be a part of the query.
    Doubtful,
    /// Lines were left out within an excerpt.
    Short,
}

#[derive(Default)]
pub struct Excerpts {
    pub between: Between,
    /// The latest line's time field.
    stamp_ns: u64,
    /// An empty line came before that line. In a log with one after every line, they part nothing.
    followed_empty_line: bool,
}

impl Excerpts {
    /// Call this before the pipeline gets the line.
    #[inline(always)]
    pub fn gap_before(
        &mut self,
        line: &Line<'_>,
        pid: Option<u32>,
        pipeline: &Pipeline,
    ) -> Option<Gap> {
        let stamp_ns = match line.prefix.stamp {
            Some(Stamp::Unix(time) | Stamp::OfDay(time) | Stamp::SinceStart(time)) => time.ns,
            Some(Stamp::SincePrevious(_)) | None => self.stamp_ns,
        };
        let step_ns = stamp_ns.abs_diff(std::mem::replace(&mut self.stamp_ns, stamp_ns));
        if step_ns < DOUBTFUL_SILENCE_NS && self.between == Between::Nothing {
            self.followed_empty_line = false;
            return None;
        }
        self.judge(*line, pid, pipeline)
    }

    #[cold]
    fn judge(&mut self, line: Line<'_>, pid: Option<u32>, pipeline: &Pipeline) -> Option<Gap> {
        let mut between = std::mem::take(&mut self.between);
        let is_empty_line = between == Between::EmptyLine;
        if std::mem::replace(&mut self.followed_empty_line, is_empty_line) && is_empty_line {
            between = Between::Nothing;
        }
        if !pipeline.has_calls() {
            return None;
        }
        let silence_ns = pipeline.parser.silence_before(&line, pid).unwrap_or(0);
        let is_long = silence_ns.unsigned_abs() >= between.shortest_gap_ns();
        // Between requests, or without durations, a silence is charged to nothing anyway.
        let reads_next = matches!(
            line.body,
            Body::Call {
                name: b"recvfrom" | b"recv",
                ..
            }
        );
        let is_charged = || {
            pipeline.parser.has_durations && pipeline.inference.has_request_in_progress(reads_next)
        };
        let is_measured = || {
            is_charged() || pipeline.parser.has_durations && pipeline.parser.has_unfinished_calls()
        };
        match between {
            Between::EmptyLine | Between::Text | Between::Omission if is_long => Some(Gap::Marked),
            Between::Omission => Some(Gap::Short),
            Between::Nothing if is_long && (silence_ns < 0 || is_measured()) => Some(Gap::Unmarked),
            _ => (silence_ns >= DOUBTFUL_SILENCE_NS.cast_signed() && is_charged())
                .then_some(Gap::Doubtful),
        }
    }
}
