//! Imports logs of strace. Each run of it becomes one record stream.

mod advice;
mod input;
mod line_stats;
mod merge;
mod runs;
mod tables;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use self::{
    advice::MissingDetails,
    line_stats::LineStats,
    merge::{Merge, Step},
};
pub use self::{
    input::Lines,
    runs::{Run, find},
};
use super::{
    parse::Context,
    pipeline::{self, Pipeline},
};
use crate::{
    model::{
        record::{Pid, Record, Scope, ServerInfo},
        role::Role,
    },
    source::catalog::Catalog,
};

const NO_STATE: &str = "a log holds no wait events and no settings";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SummaryTime {
    /// It was a plain -c
    Cpu,
    /// It was -c -w
    Wall,
}

#[derive(Default)]
pub struct Options {
    pub scope: Scope,
    pub roles: Vec<(Pid, Role)>,
    pub summary_time: Option<SummaryTime>,
    /// How many queries of each run to tell apart. `None` for as many as any trace can hold.
    pub most_queries: Option<usize>,
}

pub struct Import<'a, F> {
    options: &'a Options,
    pipeline: Pipeline,
    line_stats: LineStats,
    missing: MissingDetails,
    sink: F,
}

impl<'a, F: FnMut(Vec<Record>) -> Result<()>> Import<'a, F> {
    pub fn new(options: &'a Options, sink: F) -> Self {
        let scope = Scope {
            imported: true,
            ..options.scope.clone()
        };
        let header = pipeline::header(ServerInfo::default(), scope, Some(NO_STATE));
        let mut pipeline = Pipeline::new(header, &options.roles, None);
        if let Some(most) = options.most_queries {
            *pipeline.catalog() = Catalog::for_queries(most);
        }
        Self {
            options,
            pipeline,
            line_stats: LineStats::default(),
            missing: MissingDetails::default(),
            sink,
        }
    }

    /// Returns the pids in `Options::roles` that appear in the run.
    pub fn run(mut self, run: Run, progress: &ProgressBar) -> Result<BTreeSet<Pid>> {
        let files = match run {
            Run::Single(input) => return self.read(input.open(progress)?),
            Run::Split(files) => files,
        };
        let name = files
            .first()
            .map(|(input, _)| input.name())
            .unwrap_or_default();
        let merge = Merge::of(files)?;
        self.pipeline.is_ordered = merge.is_ordered;
        merge.run(progress, |step| match step {
            Step::Line(lines, pid) => self.line(lines, Some(pid)),
            Step::End(lines) => {
                self.line_stats.end_file(lines);
                Ok(())
            }
        })?;
        self.finish(&name)
    }

    pub fn read(mut self, mut lines: Lines) -> Result<BTreeSet<Pid>> {
        while lines.advance()? {
            self.line(&lines, None)?;
        }
        self.line_stats.end_file(&lines);
        self.finish(&lines.name)
    }

    fn line(&mut self, lines: &Lines, pid: Option<u32>) -> Result<()> {
        let may_be_cut = !lines.current().ends_with(b"\n");
        let status = self
            .pipeline
            .line(lines.current(), Context { pid, may_be_cut });
        self.line_stats.add(status, lines)?;
        if self.pipeline.count_if_due() {
            self.send_records()?;
        }
        Ok(())
    }

    fn send_records(&mut self) -> Result<()> {
        let records = self.pipeline.take_records();
        records
            .iter()
            .for_each(|record| self.missing.notice(record));
        (self.sink)(records)
    }

    fn finish(mut self, name: &str) -> Result<BTreeSet<Pid>> {
        self.line_stats.require_strace(name)?;
        let pipeline = &mut self.pipeline;
        pipeline.flush(0);
        let errors = std::mem::take(&mut pipeline.notices.errors);
        let summary = &pipeline.parser.summary;
        ensure!(
            !summary.lacks_columns,
            "the table in {name} lacks the column for calls, errors or seconds; record it without -U"
        );
        ensure!(
            pipeline.inference.shared.has_queued_any() || !summary.rows.is_empty(),
            "{name} is strace's output, but holds no call: {}",
            errors.first().map_or(
                "the process made none, or strace wrote them to another file".into(),
                |error| format!("strace said \"{error}\"")
            )
        );
        for error in errors {
            pipeline.note(format!("In {name}, strace said \"{error}\"."), false);
        }
        tables::import(pipeline, self.options);
        std::mem::take(&mut self.line_stats).report(pipeline);
        pipeline.close();
        self.send_records()?;
        self.missing.report(&mut self.pipeline);
        self.pipeline.catalog().push(Record::End);
        self.send_records()?;
        let process_table = &self.pipeline.inference.shared.process_table;
        Ok(process_table.stated_pids_seen().collect())
    }
}
