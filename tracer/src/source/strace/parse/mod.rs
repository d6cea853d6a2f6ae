//! Turns lines into whole calls, joining those that another process or strace itself interrupted.

mod calls;
pub mod filter;
pub mod kinds;
mod perf_summary;
mod summary;
pub mod timestamps;
pub mod tracees;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use self::summary::{Summary, SummaryRow, Tool};
use self::{
    calls::UnfinishedCall,
    filter::FilterSigns,
    kinds::{Kind, Kinds},
    timestamps::{Timestamp, Timestamps},
    tracees::{Tracee, Tracees},
};
use super::syntax::{
    line::{self, Body, Ending, Line, Outcome, PidField, Prefix, Stamp},
    notice::{self, Notice},
};

pub struct Call<'a> {
    pub tracee: Tracee,
    pub kind: Rc<Kind>,
    /// Empty if its first half is not in the log.
    pub arguments: &'a [u8],
    pub started: Option<Timestamp>,
    /// `None` if it had not returned when the trace ended.
    pub outcome: Option<Outcome<'a>>,
}

pub enum Event<'a> {
    Call(Call<'a>),
    /// A call that its process did not survive, with how long it is known to have lasted.
    Fatal(Call<'a>, u64),
    Exited(Tracee),
    /// A process that had no pid has turned up with one.
    Identified(Tracee, u32),
    Notice(Notice<'a>),
}

/// What a line turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineStatus {
    Understood,
    Blank,
    /// Not written by strace.
    Foreign,
    /// Written by strace, but its call or the process's previous call is lost.
    Damaged,
    /// A call with no result, which is lost unless the log ends here.
    StopsShort,
}

#[derive(Clone, Copy, Default)]
pub struct Context {
    /// From the file's name, under `-ff`.
    pub pid: Option<u32>,
    /// It is a file's last line and has no line end, so it may be cut anywhere.
    pub may_be_cut: bool,
}

impl Context {
    pub const LAST_LINE: Self = Self {
        pid: None,
        may_be_cut: true,
    };
}

#[derive(Default)]
pub struct Parser {
    kinds: Kinds,
    tracees: Tracees,
    timestamps: Timestamps,
    open: FxHashMap<Tracee, UnfinishedCall>,
    spare_buffers: Vec<Vec<u8>>,
    /// The start of a line that one of strace's own messages interrupted.
    held: Vec<u8>,
    /// The process that `held` is from.
    held_tracee: Option<Tracee>,
    pub has_durations: bool,
    /// The process whose call the latest line left unfinished.
    just_unfinished: Option<Tracee>,
    pub filter: FilterSigns,
    /// A process whose write to standard output or error landed in the middle of its own line.
    writing: Option<(Tracee, Rc<Kind>)>,
    pub summary: Summary,
}

impl Parser {
    pub fn line(
        &mut self,
        text: &[u8],
        context: Context,
        sink: &mut impl FnMut(Event<'_>),
    ) -> LineStatus {
        let text = text.trim_ascii_end();
        if text.is_empty() {
            return LineStatus::Blank;
        }
        if let Some((before, notice)) = notice::split(text) {
            self.held.extend(before);
            if !before.is_empty() {
                // Do this first: an attach or detach changes whose a line without a pid is.
                self.pin_held_line(context);
            }
            self.notice(notice, sink);
            return LineStatus::Understood;
        }
        if self.held.is_empty() {
            return self.whole_line(text, context, sink);
        }
        let mut joined = std::mem::take(&mut self.held);
        joined.extend(text);
        self.whole_line(&joined, context, sink)
    }

    /// As `line`, for a text that is split already and that ends in none of strace's messages.
    #[inline(always)]
    pub fn split_line(
        &mut self,
        (text, line): (&[u8], Line<'_>),
        context: Context,
        sink: &mut impl FnMut(Event<'_>),
    ) -> LineStatus {
        if !self.held.is_empty() {
            return self.line(text, context, sink);
        }
        self.body(line.prefix, line.body, (context, None), sink)
            .unwrap_or_else(|| self.other_line(text, context, sink))
    }

    /// How long no call was under way before this line. Negative if its time goes back. `None` if
    /// the times do not tell, or if the line ends a call that has lasted all the while.
    pub fn silence_before(&self, line: &Line<'_>, pid: Option<u32>) -> Option<i64> {
        let stamp =
            (line.prefix.stamp).filter(|stamp| !matches!(stamp, Stamp::SincePrevious(_)))?;
        let tracee = self
            .tracees
            .known(line.prefix.pid_field.or(pid.map(PidField::Pid)));
        let is_in_call = tracee.is_some_and(|tracee| self.is_in_call(tracee));
        let around_ns = match line.body {
            Body::Call {
                resumed,
                ending:
                    Ending::Returned(Outcome {
                        duration: Some(time),
                        ..
                    }),
                ..
            } => {
                if resumed {
                    (time.ns, 0)
                } else {
                    (0, time.ns)
                }
            }
            Body::Call { resumed: false, .. } => (0, 0),
            _ if is_in_call => return None,
            _ => (0, 0),
        };
        self.timestamps.distance_ns(stamp, around_ns)
    }

    pub fn has_unfinished_calls(&self) -> bool {
        !self.open.is_empty()
    }

    /// Parses the first half of a line, which strace writes as a process enters a call.
    pub fn entering<'a>(&mut self, text: &'a [u8]) -> Option<Call<'a>> {
        let (prefix, rest) = line::split_prefix(text);
        prefix.stamp?;
        let Body::Call {
            name,
            resumed: false,
            arguments,
            ..
        } = line::body(rest)?
        else {
            return None;
        };
        Some(Call {
            tracee: self.tracees.of(prefix.pid_field),
            kind: self.kinds.of(name, true)?,
            arguments,
            started: None,
            outcome: None,
        })
    }

    pub fn is_in_call(&self, tracee: Tracee) -> bool {
        self.open.contains_key(&tracee)
    }

    /// For a process that is taken to have exited, though no line says so.
    pub fn forget(&mut self, tracee: Tracee) {
        self.tracees.left(tracee);
    }

    /// The time of the latest line, or 0.
    pub fn latest_ns(&self) -> u64 {
        self.timestamps.latest_ns()
    }

    /// Reports the calls that never returned.
    pub fn finish(&mut self, sink: &mut impl FnMut(Event<'_>)) {
        let held = std::mem::take(&mut self.held);
        self.whole_line(&held, Context::LAST_LINE, sink);
        self.report_unfinished_calls(sink);
    }

    fn pin_held_line(&mut self, context: Context) {
        let pid_field = line::split_prefix(&self.held).0.pid_field;
        self.held_tracee = Some(
            self.tracees
                .of(pid_field.or(context.pid.map(PidField::Pid))),
        );
    }

    fn notice(&mut self, notice: Notice<'_>, sink: &mut impl FnMut(Event<'_>)) {
        match notice {
            Notice::Attached(Some(pid)) => self.tracees.attached(pid),
            Notice::Detached(Some(pid)) => self.tracees.left(self.tracees.numbered(pid)),
            _ => {}
        }
        sink(Event::Notice(notice));
    }

    fn whole_line(
        &mut self,
        text: &[u8],
        context: Context,
        sink: &mut impl FnMut(Event<'_>),
    ) -> LineStatus {
        let held_tracee = self.held_tracee.take();
        let (prefix, rest) = line::split_prefix(text);
        let status = match line::body(rest) {
            Some(body) => self.body(prefix, body, (context, held_tracee), sink),
            None => self.worded_line(text, (context, held_tracee), sink),
        };
        status.unwrap_or_else(|| self.other_line(text, context, sink))
    }

    #[cold]
    fn worded_line(
        &mut self,
        text: &[u8],
        origin: (Context, Option<Tracee>),
        sink: &mut impl FnMut(Event<'_>),
    ) -> Option<LineStatus> {
        let (prefix, rest) = line::split_worded_prefix(text)?;
        self.body(prefix, line::body(rest)?, origin, sink)
    }

    #[cold]
    fn other_line(
        &mut self,
        text: &[u8],
        context: Context,
        sink: &mut impl FnMut(Event<'_>),
    ) -> LineStatus {
        let (prefix, _) = line::split_prefix(text);
        if self.writing.is_some()
            && line::continues_call(text)
            && let Some((tracee, kind)) = self.writing.take()
        {
            let (arguments, ending) = line::ending(text);
            let body = Body::Call {
                name: kind.syscall.0.as_bytes(),
                resumed: true,
                arguments,
                ending,
            };
            return self
                .body(prefix, body, (context, Some(tracee)), sink)
                .unwrap_or(LineStatus::Damaged);
        }
        if let Some(status) = self.bare_second_half(text, context, sink) {
            return status;
        }
        if let Some(notice) = notice::whole(text) {
            self.notice(notice, sink);
            return LineStatus::Understood;
        }
        if let Some(status) = self.summary.line(line::unindent(text), &mut self.kinds) {
            return status;
        }
        let is_prefixed = prefix.stamp.is_some() && prefix.pid_field.is_some()
            || matches!(prefix.stamp, Some(Stamp::Unix(_)))
            || line::unindent(text).starts_with(b"[pid ");
        match is_prefixed {
            _ if line::unindent(text).is_empty() => LineStatus::Blank,
            _ if context.may_be_cut && (is_prefixed || prefix != Prefix::default()) => {
                LineStatus::StopsShort
            }
            true => LineStatus::Damaged,
            false if line::holds_call(text) => LineStatus::Damaged,
            false => LineStatus::Foreign,
        }
    }
}
