//! Sums records into a profile, and writes them to a capture as they come.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{fold::Fold, joining::Joiner};
use crate::{
    capture::CaptureFile,
    model::{measure::RelationPath, record::Record},
};

pub struct Recorder {
    pub fold: Fold,
    /// Becomes the error of the first write that fails. The profile is still summed after that.
    pub capture: Result<Option<CaptureFile>>,
    /// The relation files seen so far, for `--dsn` to name.
    pub relation_files: BTreeSet<RelationPath>,
    joiner: Joiner,
}

impl Recorder {
    pub fn new(capture: Option<CaptureFile>) -> Self {
        Self {
            fold: Fold::default(),
            capture: Ok(capture),
            relation_files: BTreeSet::new(),
            joiner: Joiner::default(),
        }
    }

    pub fn push(&mut self, records: Vec<Record>) -> Result<()> {
        self.relation_files
            .extend(records.iter().filter_map(Record::relation_file));
        let Ok(Some(file)) = &self.capture else {
            return records
                .into_iter()
                .try_for_each(|record| self.fold.push(record));
        };
        let mut ready = Vec::new();
        for record in records {
            if let Record::Interval(interval) = record {
                let totals = self
                    .fold
                    .add_interval(&interval)?
                    .context("an interval has no totals")?;
                (self.joiner).add_interval(interval, totals, file.written_bytes(), &mut ready);
            } else {
                self.joiner.add(record.clone(), &mut ready);
                self.fold.push(record)?;
            }
        }
        let is_open = ready.last().is_some_and(|last| *last != Record::End);
        let writes_sums = is_open && file.are_sums_due();
        if writes_sums {
            // They hold every interval so far, so none may come after them.
            self.joiner.flush(&mut ready);
        }
        if !ready.is_empty() {
            save(&mut self.capture, |file| file.append(&ready));
        }
        if writes_sums && let Some(sums) = self.fold.sums() {
            save(&mut self.capture, |file| file.write_sums(sums));
        }
        Ok(())
    }
}

fn save(
    capture: &mut Result<Option<CaptureFile>>,
    write: impl FnOnce(&mut CaptureFile) -> Result<()>,
) {
    if let Ok(Some(file)) = capture
        && let Err(error) = write(file)
    {
        *capture = Err(error);
    }
}
