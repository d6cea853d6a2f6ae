//! Keeps count of the lines that could not be used, and tells a log from any other file.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::input::Lines;
use crate::{
    model::quality::Shortfall,
    source::strace::{parse::LineStatus, pipeline::Pipeline},
    units,
};

/// A file that begins with this many foreign lines is not a log.
const LONGEST_PREAMBLE: u64 = 10_000;
const PLACES_SHOWN: usize = 5;

#[derive(Default)]
pub struct LineNumbers {
    count: u64,
    first: Vec<(String, u64)>,
}

impl LineNumbers {
    pub fn add(&mut self, name: &str, number: u64) {
        self.count += 1;
        if self.first.len() < PLACES_SHOWN {
            self.first.push((name.into(), number));
        }
    }

    /// As in "pg.log: 3, 4, ...".
    pub fn list(&self) -> String {
        let mut by_file: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for (name, number) in &self.first {
            by_file.entry(name).or_default().push(number.to_string());
        }
        let files = by_file
            .iter()
            .map(|(name, numbers)| format!("{name}: line {}", numbers.join(", ")));
        let more = if self.count > self.first.len() as u64 {
            ", ..."
        } else {
            ""
        };
        files.collect::<Vec<_>>().join("; ") + more
    }
}

#[derive(Default)]
pub struct LineStats {
    understood: u64,
    foreign: LineNumbers,
    damaged: LineNumbers,
    /// The latest line, if it stopped short. That is damage unless its file ends there.
    stopped_short: Option<(String, u64)>,
    cut_ends: LineNumbers,
    read_errors: Vec<String>,
}

impl LineStats {
    #[inline]
    pub fn add(&mut self, status: LineStatus, name: &str, number: u64) -> Result<()> {
        if self.stopped_short.is_some()
            && !matches!(status, LineStatus::Blank | LineStatus::Foreign)
        {
            self.stopped_short
                .take()
                .inspect(|(name, number)| self.damaged.add(name, *number));
        }
        match status {
            LineStatus::Understood => self.understood += 1,
            LineStatus::Blank => {}
            LineStatus::Damaged => self.damaged.add(name, number),
            LineStatus::StopsShort => self.stopped_short = Some((name.into(), number)),
            LineStatus::Foreign => {
                self.foreign.add(name, number);
                if self.foreign.count >= LONGEST_PREAMBLE {
                    self.require_strace(name)?;
                }
            }
        }
        Ok(())
    }

    pub fn end_file(&mut self, lines: &Lines) {
        if let Some((name, number)) = self
            .stopped_short
            .take_if(|stopped_short| *stopped_short.0 == *lines.name)
        {
            self.cut_ends.add(&name, number);
        }
        let (name, number) = (&lines.name, lines.number - 1);
        let note = |cause| {
            format!(
                "{name} is cut or damaged after line {number} ({cause}). The rest was not read."
            )
        };
        self.read_errors.extend(lines.damage.as_ref().map(note));
    }

    /// For a log in which no call could be read.
    pub fn require_no_damage(&self, name: &str) -> Result<()> {
        ensure!(
            self.damaged.count == 0,
            "no call in {name} can be read ({}). If each line has something in front of strace's \
             own text, remove that, as with `cut`",
            self.damaged.list()
        );
        Ok(())
    }

    pub fn require_strace(&self, name: &str) -> Result<()> {
        if self.understood == 0 {
            self.require_no_damage(name)?;
        }
        let cause = match self.foreign.count {
            0 => "it is empty".into(),
            LONGEST_PREAMBLE.. => format!(
                "none of its first {} lines is a syscall",
                units::count(LONGEST_PREAMBLE)
            ),
            _ => "no line in it is a syscall or a table of -c".to_owned(),
        };
        ensure!(
            self.understood > 0,
            "{name} is not strace output: {cause}. strace writes to standard error, so save its output with -o FILE"
        );
        Ok(())
    }

    pub fn report(self, pipeline: &mut Pipeline) {
        for (numbers, shortfall, notice) in [
            (
                &self.foreign,
                Shortfall::LinesForeign,
                "Lines skipped because they are not strace's",
            ),
            (
                &self.damaged,
                Shortfall::LinesDamaged,
                "Damaged lines, whose calls are missing from the counts",
            ),
        ] {
            if numbers.count > 0 {
                pipeline.catalog().add_shortfall(shortfall, numbers.count);
                pipeline.note(
                    format!(
                        "{notice}: {} ({}).",
                        units::count(numbers.count),
                        numbers.list()
                    ),
                    false,
                );
            }
        }
        if self.cut_ends.count > 0 {
            pipeline.note(
                format!(
                    "The log ends in the middle of a line ({}).",
                    self.cut_ends.list()
                ),
                false,
            );
        }
        self.read_errors
            .into_iter()
            .for_each(|text| pipeline.note(text, true));
    }
}
