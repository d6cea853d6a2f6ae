//! Keeps count of the lines that could not be used, and tells a log from any other file.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::input::Lines;
use crate::{
    model::quality::Shortfall,
    source::strace::{parse::Verdict, pipeline::Pipeline},
    units,
};

/// A file with this many lines of something else first is no log.
const LONGEST_PREAMBLE: u64 = 10_000;
const PLACES_SHOWN: usize = 5;

#[derive(Default)]
struct Places {
    count: u64,
    first: Vec<(String, u64)>,
}

impl Places {
    fn add(&mut self, name: &str, number: u64) {
        self.count += 1;
        if self.first.len() < PLACES_SHOWN {
            self.first.push((name.into(), number));
        }
    }

    /// As in "pg.log: 3, 4, ...".
    fn list(&self) -> String {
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
pub struct Survey {
    understood: u64,
    foreign: Places,
    damaged: Places,
    /// The latest line stopped short, which is damage unless its file ends there.
    suspect: Option<(String, u64)>,
    cut_ends: Places,
    breaks: Vec<String>,
}

impl Survey {
    pub fn add(&mut self, verdict: Verdict, lines: &Lines) -> Result<()> {
        if self.suspect.is_some() && !matches!(verdict, Verdict::Blank | Verdict::Foreign) {
            self.suspect
                .take()
                .inspect(|it| self.damaged.add(&it.0, it.1));
        }
        match verdict {
            Verdict::Understood => self.understood += 1,
            Verdict::Blank => {}
            Verdict::Damaged => self.damaged.add(&lines.name, lines.number),
            Verdict::StopsShort => self.suspect = Some((lines.name.clone(), lines.number)),
            Verdict::Foreign => {
                self.foreign.add(&lines.name, lines.number);
                if self.foreign.count >= LONGEST_PREAMBLE {
                    self.require_strace(&lines.name)?;
                }
            }
        }
        Ok(())
    }

    pub fn end_file(&mut self, lines: &Lines) {
        if let Some((name, number)) = self.suspect.take_if(|it| it.0 == lines.name) {
            self.cut_ends.add(&name, number);
        }
        let (name, number) = (&lines.name, lines.number - 1);
        let note = |cause| {
            format!(
                "{name} is cut or damaged after line {number} ({cause}). The rest was not read."
            )
        };
        self.breaks.extend(lines.damage.as_ref().map(note));
    }

    pub fn require_strace(&self, name: &str) -> Result<()> {
        let cause = match self.foreign.count + self.damaged.count {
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
        for (places, shortfall, remark) in [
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
            if places.count > 0 {
                pipeline.catalog().add_shortfall(shortfall, places.count);
                pipeline.note(
                    format!(
                        "{remark}: {} ({}).",
                        units::count(places.count),
                        places.list()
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
        self.breaks
            .into_iter()
            .for_each(|it| pipeline.note(it, true));
    }
}
