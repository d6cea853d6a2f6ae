//! Puts the lines of the files of `-ff` back in the order in which their calls ended.

use std::{cmp::Reverse, collections::BinaryHeap};

use anyhow::Result;
use indicatif::ProgressBar;

use super::input::{Input, Lines};
use crate::{
    host::process,
    source::strace::{
        parse::timekeeper::{DAY_NS, Timekeeper},
        syntax::line::{self, Stamp},
    },
};

struct Strand {
    input: Input,
    pid: u32,
    /// A file is open only from its first line's turn to its last, as there may be thousands.
    lines: Option<Lines>,
    timekeeper: Timekeeper,
    /// A day, for one that began after midnight.
    delay_ns: u64,
}

pub struct Merge {
    strands: Vec<Strand>,
    /// When each strand's current line ended.
    turns: BinaryHeap<Reverse<(u64, usize)>>,
    /// Whether every file has times that are fine enough to merge by.
    pub is_ordered: bool,
}

pub enum Step<'a> {
    Line(&'a Lines, u32),
    /// The file has no more lines.
    End(&'a Lines),
}

impl Merge {
    pub fn of(files: Vec<(Input, u32)>) -> Result<Self> {
        process::allow_many_open_files();
        let (mut strands, mut starts) = (Vec::new(), Vec::new());
        let (mut is_ordered, mut is_time_of_day) = (true, false);
        for (input, pid) in files {
            let mut lines = input.open(&ProgressBar::hidden())?;
            // A process may have ended before it made a call.
            if lines.advance()? {
                let start_ns = ended_ns(lines.current(), &mut Timekeeper::default());
                is_ordered &= start_ns.is_some();
                is_time_of_day |= matches!(
                    line::split_prefix(lines.current()).0.stamp,
                    Some(Stamp::OfDay(_))
                );
                starts.push(start_ns.unwrap_or(0));
                strands.push(Strand {
                    input,
                    pid,
                    lines: None,
                    timekeeper: Timekeeper::default(),
                    delay_ns: 0,
                });
            }
        }
        let latest_ns = starts.iter().copied().max().unwrap_or(0);
        let mut turns = BinaryHeap::new();
        for (index, (strand, start_ns)) in strands.iter_mut().zip(starts).enumerate() {
            if is_time_of_day && latest_ns - start_ns > DAY_NS / 2 {
                strand.delay_ns = DAY_NS;
            }
            turns.push(Reverse((start_ns + strand.delay_ns, index)));
        }
        Ok(Self {
            is_ordered: is_ordered || strands.len() == 1,
            strands,
            turns,
        })
    }

    pub fn run(
        mut self,
        progress: &ProgressBar,
        mut each: impl FnMut(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        while let Some(Reverse((mut turn_ns, index))) = self.turns.pop() {
            let strand = &mut self.strands[index];
            let lines = match &mut strand.lines {
                Some(lines) => lines,
                closed => {
                    let lines = closed.insert(strand.input.open(progress)?);
                    lines.advance()?;
                    ended_ns(lines.current(), &mut strand.timekeeper);
                    lines
                }
            };
            let next_turn = self.turns.peek().map(|it| it.0);
            loop {
                each(Step::Line(lines, strand.pid))?;
                if !lines.advance()? {
                    each(Step::End(lines))?;
                    strand.lines = None;
                    break;
                }
                turn_ns = ended_ns(lines.current(), &mut strand.timekeeper)
                    .map_or(turn_ns, |it| it + strand.delay_ns);
                if next_turn.is_some_and(|it| it < (turn_ns, index)) {
                    self.turns.push(Reverse((turn_ns, index)));
                    break;
                }
            }
        }
        Ok(())
    }
}

/// The delays of `-r` run from any process's previous line, so they are no use here.
fn ended_ns(text: &[u8], timekeeper: &mut Timekeeper) -> Option<u64> {
    let stamp = line::split_prefix(text)
        .0
        .stamp
        .filter(|it| !matches!(it, Stamp::SincePrevious(_)))?;
    let lasted_ns = line::split_duration(text.trim_ascii_end())
        .1
        .map_or(0, |it| it.ns);
    let moment = timekeeper
        .place(stamp, lasted_ns)
        .filter(|it| it.is_precise)?;
    Some(moment.ns + lasted_ns)
}
