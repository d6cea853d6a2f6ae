//! Undoes what happened to a log on its way through a ticket, a mail or a web page, so that the
//! parser gets each line as strace writes it.
//!
//! Lines are restored in batches, since line numbers and wrapping show only in several lines. Once
//! a whole batch has needed no change, a line that looks untouched goes straight to the parser.

mod characters;
mod cuts;
mod numbers;
mod perf;
mod prefixes;
mod remarks;
mod shape;
mod untouched;
mod wraps;

use std::rc::Rc;

use self::{
    characters::Characters,
    numbers::Numbers,
    prefixes::Prefixes,
    shape::{End, Start},
};
use super::{
    parse::Context,
    syntax::{
        arguments::end_inside_string,
        line::{self, Line, Stamp},
    },
};

pub const BATCH_BYTES: usize = 128 << 10;

/// A wrapped line is not followed into the next batch past either of these.
const MOST_PIECES: usize = 2_000;
const LONGEST_WRAPPED: usize = 1 << 20;

/// What the reader must be told about a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caveat {
    LinesLeftOut,
    ArgumentsCut,
    ResultCut,
    SecondCall,
    EventsLost,
    QuotedPrintable,
    TakenAsLineNumbers,
    TakenAsPids,
    TakenAsCall,
    DurationInRemark,
    UncertainBreak,
    SeveralSources,
}

#[derive(Clone)]
pub struct Place {
    pub file: Rc<str>,
    /// From 1. For a line that was wrapped, that of its first piece.
    pub number: u64,
}

pub struct Pasted {
    pub text: String,
    pub place: Place,
    pub context: Context,
    pub caveats: Vec<Caveat>,
    pub origin: Origin,
    /// In characters, before anything was taken from its front.
    width: usize,
    is_changed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Or anything else that the parser is to judge.
    Strace,
    /// The time is not in the text, as strace has no such form.
    Perf(Option<Stamp>),
    /// It stands for calls that are missing, and has nothing to parse.
    Omission,
}

impl Pasted {
    pub fn split(&self) -> Option<Line<'_>> {
        let mut line = line::split(self.text.trim_end().as_bytes())?;
        if let Origin::Perf(stamp) = self.origin {
            line.prefix.stamp = stamp;
        }
        Some(line)
    }

    fn replace(&mut self, text: String) {
        self.is_changed |= text != self.text;
        self.text = text;
    }

    /// `rest` is the end of its text.
    fn keep_last(&mut self, rest: usize) {
        self.is_changed |= rest < self.text.len();
        self.text.drain(..self.text.len() - rest);
    }

    fn warn(&mut self, caveat: Caveat) {
        self.is_changed = true;
        self.caveats.push(caveat);
    }
}

#[derive(Default)]
pub struct Paste {
    batch_size: usize,
    characters: Characters,
    prefixes: Prefixes,
    numbers: Numbers,
    batch: Vec<Pasted>,
    batch_bytes: usize,
    /// The previous batch's last call, which may go on in this batch.
    carried: Vec<Pasted>,
    /// Since the latest line that needed a change.
    unchanged_bytes: usize,
    has_durations: bool,
    /// The latest line stopped in a call, so the next may be the bare rest of that call.
    is_in_call: bool,
}

impl Paste {
    /// `batch_size` is in bytes.
    pub fn new(batch_size: usize) -> Self {
        Self {
            batch_size,
            ..Self::default()
        }
    }

    /// Splits a line that need not wait in a batch. Lines that do wait come before it.
    #[inline(always)]
    pub fn pass<'a>(&mut self, text: &'a [u8]) -> Option<Line<'a>> {
        if self.unchanged_bytes < self.batch_size {
            return None;
        }
        untouched::split(text, self.has_durations)
    }

    /// Call this once the line from `pass` is the latest.
    #[inline(always)]
    pub fn passed(&mut self, line: &Line<'_>) {
        self.is_in_call = line.body.is_unfinished();
    }

    #[inline(always)]
    pub fn holds_lines(&self) -> bool {
        !self.batch.is_empty() || !self.carried.is_empty()
    }

    /// Returns the lines that are ready.
    pub fn push(&mut self, bytes: &[u8], place: Place, context: Context) -> Vec<Pasted> {
        let text = String::from_utf8_lossy(bytes);
        let mut line = Pasted {
            text: text.trim_end_matches(['\r', '\n']).into(),
            place,
            context,
            caveats: Vec::new(),
            origin: Origin::Strace,
            width: 0,
            is_changed: false,
        };
        self.characters.restore(&mut line);
        self.prefixes.strip(&mut line);
        self.batch.push(line);
        self.batch_bytes += bytes.len();
        if self.batch_bytes < self.batch_size {
            return Vec::new();
        }
        let mut lines = self.take_unnumbered();
        let mut last = (lines.iter().enumerate().rev()).take(MOST_PIECES);
        let last_start = last.find_map(|(at, line)| shape::start(&line.text).map(|_| at));
        let bytes_from = |at: usize| lines[at..].iter().map(|line| line.text.len() + 1);
        if let Some(at) = last_start.filter(|&at| bytes_from(at).sum::<usize>() < LONGEST_WRAPPED) {
            let has_prefix_before = at > 0 && shape::is_bare_prefix(&lines[at - 1].text);
            self.carried = lines.split_off(at - usize::from(has_prefix_before));
        }
        self.restore(lines)
    }

    /// Returns every line that still waits.
    pub fn flush(&mut self) -> Vec<Pasted> {
        let lines = self.take_unnumbered();
        self.restore(lines)
    }

    fn take_unnumbered(&mut self) -> Vec<Pasted> {
        self.numbers.strip(&mut self.batch, &mut self.prefixes);
        self.batch_bytes = 0;
        let mut lines = std::mem::take(&mut self.carried);
        lines.append(&mut self.batch);
        lines
    }

    fn restore(&mut self, lines: Vec<Pasted>) -> Vec<Pasted> {
        let mut restored = Vec::with_capacity(lines.len());
        for (mut line, start) in wraps::join(lines, &mut self.is_in_call) {
            match start {
                Some(Start::Call { arguments }) => self.restore_call(&mut line, arguments),
                Some(Start::Perf) => perf::translate(&mut line),
                Some(Start::Signal) => {}
                Some(Start::Other) => remarks::strip_from_other(&mut line),
                None => restore_other(&mut line),
            }
            self.unchanged_bytes = match line.is_changed {
                true => 0,
                false => self.unchanged_bytes.saturating_add(line.text.len() + 1),
            };
            restored.push(line);
        }
        restored
    }

    fn restore_call(&mut self, line: &mut Pasted, arguments: usize) {
        let text = &line.text[arguments..];
        let Some(end) = End::of(text) else {
            if shape::find_outside_strings(text, " =3D ").is_some() {
                line.warn(Caveat::QuotedPrintable);
            } else if cuts::ends_in_mark(text) && !line.context.may_be_cut {
                line.origin = Origin::Omission;
                line.warn(Caveat::ResultCut);
            }
            return;
        };
        // Where a file stops in a string, what looks like a cut and a result may be data.
        let ends_in_string = || end_inside_string(&text.as_bytes()[..end.arguments]);
        if line.context.may_be_cut && !end.has_duration && ends_in_string() {
            return;
        }
        self.has_durations |= end.has_duration;
        remarks::strip_from_call(line, arguments, &end);
        cuts::mend(line, arguments, &end);
    }
}

fn restore_other(line: &mut Pasted) {
    if perf::reports_loss(&line.text) {
        line.origin = Origin::Omission;
        line.warn(Caveat::EventsLost);
    } else if cuts::stands_for_lines(&line.text) {
        line.origin = Origin::Omission;
        line.warn(Caveat::LinesLeftOut);
    } else {
        remarks::strip_from_other(line);
    }
}
