//! Imports logs of strace. Each run of it becomes one record stream.

mod advice;
mod input;
mod merge;
mod runs;
mod survey;
mod tables;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use indicatif::ProgressBar;

use self::{
    advice::Gaps,
    merge::{Merge, Step},
    survey::Survey,
};
pub use self::{
    input::Lines,
    runs::{Run, find},
};
use super::{
    parse::Context,
    pipeline::{self, Pipeline},
};
use crate::model::{
    record::{Pid, Record, Scope, ServerInfo},
    role::Role,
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
}

pub struct Import<'a, F> {
    options: &'a Options,
    pipeline: Pipeline,
    survey: Survey,
    gaps: Gaps,
    sink: F,
}

impl<'a, F: FnMut(Vec<Record>) -> Result<()>> Import<'a, F> {
    pub fn new(options: &'a Options, sink: F) -> Self {
        let scope = Scope {
            imported: true,
            ..options.scope.clone()
        };
        let header = pipeline::header(ServerInfo::default(), scope, Some(NO_STATE));
        Self {
            options,
            pipeline: Pipeline::new(header, &options.roles, None),
            survey: Survey::default(),
            gaps: Gaps::default(),
            sink,
        }
    }

    /// Returns those pids of `Options::roles` that the run has.
    pub fn run(mut self, run: Run, progress: &ProgressBar) -> Result<BTreeSet<Pid>> {
        let files = match run {
            Run::Single(input) => return self.read(input.open(progress)?),
            Run::Split(files) => files,
        };
        let name = files.first().map(|it| it.0.name()).unwrap_or_default();
        let merge = Merge::of(files)?;
        self.pipeline.is_ordered = merge.is_ordered;
        merge.run(progress, |step| match step {
            Step::Line(lines, pid) => self.line(lines, Some(pid)),
            Step::End(lines) => {
                self.survey.end_file(lines);
                Ok(())
            }
        })?;
        self.finish(&name)
    }

    pub fn read(mut self, mut lines: Lines) -> Result<BTreeSet<Pid>> {
        while lines.advance()? {
            self.line(&lines, None)?;
        }
        self.survey.end_file(&lines);
        self.finish(&lines.name)
    }

    fn line(&mut self, lines: &Lines, pid: Option<u32>) -> Result<()> {
        let may_be_cut = !lines.current().ends_with(b"\n");
        let verdict = self
            .pipeline
            .line(lines.current(), Context { pid, may_be_cut });
        self.survey.add(verdict, lines)?;
        if self.pipeline.settle_if_due() {
            self.pass_on()?;
        }
        Ok(())
    }

    fn pass_on(&mut self) -> Result<()> {
        let records = self.pipeline.take_records();
        records.iter().for_each(|it| self.gaps.notice(it));
        (self.sink)(records)
    }

    fn finish(mut self, name: &str) -> Result<BTreeSet<Pid>> {
        self.survey.require_strace(name)?;
        let pipeline = &mut self.pipeline;
        pipeline.flush(0);
        let complaints = std::mem::take(&mut pipeline.remarks.complaints);
        let summary = &pipeline.parser.summary;
        ensure!(
            !summary.lacks_columns,
            "the table in {name} lacks the column for calls, errors or seconds; record it without -U"
        );
        ensure!(
            pipeline.inference.common.has_had_facts() || !summary.rows.is_empty(),
            "{name} is strace's output, but holds no call: {}",
            complaints.first().map_or(
                "the process made none, or strace wrote them to another file".into(),
                |it| format!("strace said \"{it}\"")
            )
        );
        for complaint in complaints {
            pipeline.note(format!("In {name}, strace said \"{complaint}\"."), false);
        }
        tables::enter(pipeline, self.options);
        std::mem::take(&mut self.survey).report(pipeline);
        pipeline.close();
        self.pass_on()?;
        self.gaps.report(&mut self.pipeline);
        self.pipeline.catalog().push(Record::End);
        self.pass_on()?;
        Ok(self
            .pipeline
            .inference
            .common
            .roster
            .stated_pids_met()
            .collect())
    }
}
