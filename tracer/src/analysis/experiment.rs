//! All that the report of an experiment shows.

use super::{comparison::Verdicts, diff::Diff};

pub struct Experiment {
    /// As a shell would take it.
    pub command: String,
    pub server: String,
    pub rounds: u32,
    /// Those in which every variant ran.
    pub rounds_done: u32,
    /// Why it ended early.
    pub stopped: Option<String>,
    /// For each name, how it was applied and what showed that it was in force.
    pub applied: Vec<Applied>,
    pub notes: Vec<String>,
    pub verdicts: Verdicts,
    /// Each variant's traced runs, summed. `None` unless every variant has one.
    pub diff: Option<Diff>,
}

pub struct Applied {
    pub name: String,
    pub through: &'static str,
    pub confirmed_by_server: bool,
    pub confirmed_by_trace: bool,
}

impl Applied {
    pub fn describe(&self) -> String {
        let proof = match (self.confirmed_by_server, self.confirmed_by_trace) {
            (true, true) => "confirmed by the server and by the trace",
            (true, false) => "confirmed by the server",
            (false, true) => "confirmed by the trace",
            (false, false) => "which pgstrace cannot confirm",
        };
        format!("{} through {}, {proof}", self.name, self.through)
    }
}
