//! Turns lines into whole calls, joining those that other processes or remarks interrupted.

mod calls;
pub mod kinds;
pub mod speakers;
mod summary;
pub mod timekeeper;

use std::rc::Rc;

use rustc_hash::FxHashMap;

pub use self::summary::{Summary, SummaryRow};
use self::{
    calls::Open,
    kinds::{Kind, Kinds},
    speakers::{Speakers, Tracee},
    timekeeper::{Moment, Timekeeper},
};
use super::syntax::{
    line::{self, Body, Outcome, Prefix, Speaker, Stamp},
    remark::{self, Remark},
};

pub struct Call<'a> {
    pub tracee: Tracee,
    pub kind: Rc<Kind>,
    /// Empty if its first half is not in the log.
    pub arguments: &'a [u8],
    pub started: Option<Moment>,
    /// `None` if it had not returned when the trace ended.
    pub outcome: Option<Outcome<'a>>,
}

pub enum Event<'a> {
    Call(Call<'a>),
    Exited(Tracee),
    /// A process that had no pid has turned up with one.
    Identified(Tracee, u32),
    Remark(Remark<'a>),
}

/// What a line turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Understood,
    Blank,
    /// Another program's, or a person's.
    Foreign,
    /// It is strace's, and a call is lost with it or just before it.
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

#[derive(Default)]
pub struct Parser {
    kinds: Kinds,
    speakers: Speakers,
    timekeeper: Timekeeper,
    open: FxHashMap<Tracee, Open>,
    spare_buffers: Vec<Vec<u8>>,
    /// The start of a line that a remark interrupted.
    held: Vec<u8>,
    /// Whose that line is.
    pinned: Option<Tracee>,
    has_durations: bool,
    /// The process whose write to strace's own terminal or file has broken its line.
    writing: Option<(Tracee, Rc<Kind>)>,
    pub summary: Summary,
}

impl Parser {
    pub fn line(
        &mut self,
        text: &[u8],
        context: Context,
        sink: &mut impl FnMut(Event<'_>),
    ) -> Verdict {
        let text = text.trim_ascii_end();
        if text.is_empty() {
            return Verdict::Blank;
        }
        if let Some((before, remark)) = remark::split(text) {
            self.held.extend(before);
            if !before.is_empty() {
                // Before the remark changes who may speak without a pid.
                self.pin_held_line(context);
            }
            self.remark(remark, sink);
            return Verdict::Understood;
        }
        if self.held.is_empty() {
            return self.whole_line(text, context, sink);
        }
        let mut joined = std::mem::take(&mut self.held);
        joined.extend(text);
        self.whole_line(&joined, context, sink)
    }

    /// The process and the call of a line that has only been begun.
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
            tracee: self.speakers.of(prefix.speaker),
            kind: self.kinds.of(name, true)?,
            arguments,
            started: None,
            outcome: None,
        })
    }

    /// The time of the latest line, or 0.
    pub fn latest_ns(&self) -> u64 {
        self.timekeeper.latest_ns()
    }

    /// Reports the calls that never returned.
    pub fn finish(&mut self, sink: &mut impl FnMut(Event<'_>)) {
        let held = std::mem::take(&mut self.held);
        self.whole_line(
            &held,
            Context {
                pid: None,
                may_be_cut: true,
            },
            sink,
        );
        self.report_open_calls(sink);
    }

    fn pin_held_line(&mut self, context: Context) {
        let speaker = line::split_prefix(&self.held).0.speaker;
        self.pinned = Some(self.speakers.of(speaker.or(context.pid.map(Speaker::Pid))));
    }

    fn remark(&mut self, remark: Remark<'_>, sink: &mut impl FnMut(Event<'_>)) {
        match remark {
            Remark::Attached(Some(pid)) => self.speakers.attached(pid),
            Remark::Detached(Some(pid)) => self.speakers.left(self.speakers.numbered(pid)),
            _ => {}
        }
        sink(Event::Remark(remark));
    }

    fn whole_line(
        &mut self,
        text: &[u8],
        context: Context,
        sink: &mut impl FnMut(Event<'_>),
    ) -> Verdict {
        let pinned = self.pinned.take();
        let (prefix, rest) = line::split_prefix(text);
        let verdict = match line::body(rest) {
            Some(body) => self.body(prefix, body, (context, pinned), sink),
            None => self.worded_line(text, (context, pinned), sink),
        };
        verdict.unwrap_or_else(|| self.other_line(text, context, sink))
    }

    #[cold]
    fn worded_line(
        &mut self,
        text: &[u8],
        origin: (Context, Option<Tracee>),
        sink: &mut impl FnMut(Event<'_>),
    ) -> Option<Verdict> {
        let (prefix, rest) = line::split_worded_prefix(text)?;
        self.body(prefix, line::body(rest)?, origin, sink)
    }

    #[cold]
    fn other_line(
        &mut self,
        text: &[u8],
        context: Context,
        sink: &mut impl FnMut(Event<'_>),
    ) -> Verdict {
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
                .unwrap_or(Verdict::Damaged);
        }
        if let Some(remark) = remark::whole(text) {
            self.remark(remark, sink);
            return Verdict::Understood;
        }
        if let Some(verdict) = self.summary.line(line::unindent(text), &mut self.kinds) {
            return verdict;
        }
        let is_prefixed = prefix.stamp.is_some() && prefix.speaker.is_some()
            || matches!(prefix.stamp, Some(Stamp::Unix(_)))
            || line::unindent(text).starts_with(b"[pid ");
        match is_prefixed {
            _ if line::unindent(text).is_empty() => Verdict::Blank,
            _ if context.may_be_cut && (is_prefixed || prefix != Prefix::default()) => {
                Verdict::StopsShort
            }
            true => Verdict::Damaged,
            false if line::holds_call(text) => Verdict::Damaged,
            false => Verdict::Foreign,
        }
    }
}
