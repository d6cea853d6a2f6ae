//! The checkpoints that began during a trace.

use serde::Serialize;

use crate::{
    analysis::coverage::{Coverage, Known, Need},
    model::record::Checkpoint,
};

#[derive(Clone, Copy, Serialize)]
pub struct Checkpoints {
    /// `checkpoint_timeout` had passed.
    pub timed: u64,
    /// By the amount of WAL, or by a command.
    pub forced: u64,
}

impl Checkpoints {
    pub fn of(coverage: &Coverage, all: &[Checkpoint]) -> Known<Self> {
        coverage.require(&[Need::Samples])?;
        let forced = all.iter().filter(|checkpoint| checkpoint.is_forced).count() as u64;
        Ok(Self {
            timed: all.len() as u64 - forced,
            forced,
        })
    }
}
