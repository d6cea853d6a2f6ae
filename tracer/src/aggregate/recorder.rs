//! Sums records into a profile, and writes them to a capture as they come.

use std::collections::BTreeSet;

use anyhow::Result;

use super::fold::Fold;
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
}

impl Recorder {
    pub fn new(capture: Option<CaptureFile>) -> Self {
        Self {
            fold: Fold::default(),
            capture: Ok(capture),
            relation_files: BTreeSet::new(),
        }
    }

    pub fn push(&mut self, records: Vec<Record>) -> Result<()> {
        if !records.is_empty() {
            save(&mut self.capture, |file| file.append(&records));
        }
        self.relation_files
            .extend(records.iter().filter_map(Record::relation_file));
        let has_ended = records.last() == Some(&Record::End);
        records
            .into_iter()
            .try_for_each(|record| self.fold.push(record))?;
        if !has_ended && let Some(sums) = self.fold.sums() {
            save(&mut self.capture, |file| file.write_sums_if_due(sums));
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
