//! Puts the lines of the files of `-ff` back in the order in which their calls ended.

use std::{cmp::Reverse, collections::BinaryHeap};

use anyhow::Result;
use indicatif::ProgressBar;

use super::input::{Input, Lines};
use crate::{
    host::process,
    source::strace::{
        parse::timestamps::{DAY_NS, Timestamps},
        syntax::line::{self, Stamp},
    },
};

struct ProcessFile {
    input: Input,
    pid: u32,
    /// Open only between its first line and its last, since there may be thousands of files.
    lines: Option<Lines>,
    timestamps: Timestamps,
    /// A day for a file that began after midnight, and otherwise 0.
    delay_ns: u64,
}

pub struct Merge {
    files: Vec<ProcessFile>,
    /// The end time of each file's current line, with the file's index.
    by_end_time: BinaryHeap<Reverse<(u64, usize)>>,
    /// Whether every file has times that are fine enough to merge by.
    pub is_ordered: bool,
}

pub enum Step<'a> {
    Line(&'a Lines, u32),
    /// The file has no more lines.
    End(&'a Lines),
}

impl Merge {
    pub fn of(inputs: Vec<(Input, u32)>) -> Result<Self> {
        process::allow_many_open_files();
        let (mut files, mut starts) = (Vec::new(), Vec::new());
        let (mut is_ordered, mut is_time_of_day) = (true, false);
        for (input, pid) in inputs {
            let mut lines = input.open(&ProgressBar::hidden())?;
            // A process may have ended before it made a call.
            if lines.advance()? {
                let start_ns = ended_ns(lines.current(), &mut Timestamps::default());
                is_ordered &= start_ns.is_some();
                is_time_of_day |= matches!(
                    line::split_prefix(lines.current()).0.stamp,
                    Some(Stamp::OfDay(_))
                );
                starts.push(start_ns.unwrap_or(0));
                files.push(ProcessFile {
                    input,
                    pid,
                    lines: None,
                    timestamps: Timestamps::default(),
                    delay_ns: 0,
                });
            }
        }
        let latest_ns = starts.iter().copied().max().unwrap_or(0);
        let mut by_end_time = BinaryHeap::new();
        for (index, (file, start_ns)) in files.iter_mut().zip(starts).enumerate() {
            if is_time_of_day && latest_ns - start_ns > DAY_NS / 2 {
                file.delay_ns = DAY_NS;
            }
            by_end_time.push(Reverse((start_ns + file.delay_ns, index)));
        }
        Ok(Self {
            is_ordered: is_ordered || files.len() == 1,
            files,
            by_end_time,
        })
    }

    pub fn run(
        mut self,
        progress: &ProgressBar,
        mut each: impl FnMut(Step<'_>) -> Result<()>,
    ) -> Result<()> {
        while let Some(Reverse((mut end_ns, index))) = self.by_end_time.pop() {
            let file = &mut self.files[index];
            let lines = match &mut file.lines {
                Some(lines) => lines,
                closed => {
                    let lines = closed.insert(file.input.open(progress)?);
                    lines.advance()?;
                    ended_ns(lines.current(), &mut file.timestamps);
                    lines
                }
            };
            let next_end = self.by_end_time.peek().map(|&Reverse(next)| next);
            loop {
                each(Step::Line(lines, file.pid))?;
                if !lines.advance()? {
                    each(Step::End(lines))?;
                    file.lines = None;
                    break;
                }
                end_ns = ended_ns(lines.current(), &mut file.timestamps)
                    .map_or(end_ns, |ns| ns + file.delay_ns);
                if next_end.is_some_and(|next| next < (end_ns, index)) {
                    self.by_end_time.push(Reverse((end_ns, index)));
                    break;
                }
            }
        }
        Ok(())
    }
}

/// When a line's call ended. The times of `-r` are relative to any process's previous line, so they
/// cannot be used to merge.
fn ended_ns(text: &[u8], timestamps: &mut Timestamps) -> Option<u64> {
    let stamp = line::split_prefix(text)
        .0
        .stamp
        .filter(|stamp| !matches!(stamp, Stamp::SincePrevious(_)))?;
    let lasted_ns = line::split_duration(text.trim_ascii_end())
        .1
        .map_or(0, |duration| duration.ns);
    let time = timestamps
        .place(stamp, lasted_ns)
        .filter(|time| time.is_precise)?;
    Some(time.ns + lasted_ns)
}
