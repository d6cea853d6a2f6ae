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
        let mut ready = Vec::new();
        for record in records {
            let Ok(Some(file)) = &self.capture else {
                self.fold.push(record)?;
                continue;
            };
            if let Record::Interval(interval) = record {
                let totals = self
                    .fold
                    .add_interval(&interval)?
                    .context("an interval has no totals")?;
                (self.joiner).add_interval(interval, totals, file.written_bytes(), &mut ready);
                continue;
            }
            if record == Record::End {
                self.joiner.flush(&mut ready);
                self.write(&mut ready, CaptureFile::are_last_sums_due);
            }
            self.joiner.add(record.clone(), &mut ready);
            self.fold.push(record)?;
        }
        if !ready.is_empty() {
            self.write(&mut ready, CaptureFile::are_sums_due);
        }
        Ok(())
    }

    fn write(&mut self, ready: &mut Vec<Record>, are_sums_due: fn(&CaptureFile) -> bool) {
        save(&mut self.capture, |file| {
            file.append(&std::mem::take(ready))?;
            if let Some(sums) = self.fold.sums().filter(|_| are_sums_due(file)) {
                // They hold every interval so far, so none may come after them.
                self.joiner.flush(ready);
                file.append(&std::mem::take(ready))?;
                file.write_sums(sums)?;
            }
            Ok(())
        });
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
