//! Imports logs of strace. Each run of it, and each excerpt of a run, becomes one record stream.

mod advice;
mod caveats;
mod excerpts;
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
    caveats::Caveats,
    excerpts::{Between, Excerpts, Gap},
    line_stats::LineStats,
    merge::{Merge, Step},
};
pub use self::{
    input::Lines,
    runs::{Run, find},
};
use super::{
    parse::{Context, LineStatus},
    paste::{self, Origin, Paste, Pasted, Place},
    pipeline::{self, Pipeline},
    syntax::{
        line::{self, Line},
        notice::{self, Notice},
    },
};
use crate::{
    model::{
        quality::{FROM_PERF, Instrument, Shortfall},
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
    /// How much of a log is searched for decoration at once. The fuzzer's short inputs need less.
    pub batch_bytes: Option<usize>,
}

pub struct Import<'a, F> {
    options: &'a Options,
    pipeline: Pipeline,
    paste: Paste,
    excerpts: Excerpts,
    /// strace's messages since the latest call, which may name the next excerpt's process.
    attachments: Vec<String>,
    has_earlier_excerpt: bool,
    stated_pids_seen: BTreeSet<Pid>,
    line_stats: LineStats,
    caveats: Caveats,
    missing: MissingDetails,
    sink: F,
}

impl<'a, F: FnMut(Vec<Record>) -> Result<()>> Import<'a, F> {
    pub fn new(options: &'a Options, sink: F) -> Self {
        Self {
            options,
            pipeline: new_pipeline(options),
            paste: Paste::new(options.batch_bytes.unwrap_or(paste::BATCH_BYTES)),
            excerpts: Excerpts::default(),
            attachments: Vec::new(),
            has_earlier_excerpt: false,
            stated_pids_seen: BTreeSet::new(),
            caveats: Caveats::default(),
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
            Step::End(lines) => self.end_file(lines),
        })?;
        self.finish(&name)
    }

    pub fn read(mut self, mut lines: Lines) -> Result<BTreeSet<Pid>> {
        while lines.advance()? {
            self.line(&lines, None)?;
        }
        self.end_file(&lines)?;
        self.finish(&lines.name)
    }

    fn line(&mut self, lines: &Lines, pid: Option<u32>) -> Result<()> {
        let may_be_cut = !lines.current().ends_with(b"\n");
        let (text, context) = (
            lines.current().trim_ascii_end(),
            Context { pid, may_be_cut },
        );
        let Some(line) = self.paste.pass(text) else {
            return self.hold(lines, context);
        };
        if self.paste.holds_lines() {
            self.flush_paste()?;
        }
        self.paste.passed(&line);
        self.look_for_gap(&line, pid, (&lines.name, lines.number))?;
        let status = self.pipeline.split_line((text, line), context);
        self.count(status, (&lines.name, lines.number))
    }

    #[cold]
    fn hold(&mut self, lines: &Lines, context: Context) -> Result<()> {
        let (file, number) = (lines.name.clone(), lines.number);
        let ready = self
            .paste
            .push(lines.current(), Place { file, number }, context);
        ready
            .into_iter()
            .try_for_each(|line| self.restored_line(line))
    }

    #[cold]
    fn flush_paste(&mut self) -> Result<()> {
        let ready = self.paste.flush();
        ready
            .into_iter()
            .try_for_each(|line| self.restored_line(line))
    }

    fn end_file(&mut self, lines: &Lines) -> Result<()> {
        self.flush_paste()?;
        self.line_stats.end_file(lines);
        Ok(())
    }

    fn restored_line(&mut self, pasted: Pasted) -> Result<()> {
        let place @ (file, number) = (&*pasted.place.file, pasted.place.number);
        for &caveat in &pasted.caveats {
            self.caveats.add(caveat, file, number)?;
        }
        if pasted.origin == Origin::Omission {
            self.excerpts.between = Between::Omission;
            return Ok(());
        }
        let (text, context) = (pasted.text.trim_end().as_bytes(), pasted.context);
        let worded = || {
            let (prefix, rest) = line::split_worded_prefix(text)?;
            Some(Line {
                prefix,
                body: line::body(rest)?,
            })
        };
        if let Some(line) = pasted.split().or_else(worded) {
            self.look_for_gap(&line, context.pid, place)?;
        }
        let status = match (pasted.origin, pasted.split()) {
            (Origin::Perf(_), Some(line)) => {
                self.mark_as_perf();
                self.pipeline.split_line((text, line), context)
            }
            _ => self.pipeline.line(text, context),
        };
        let between = match (notice::split(text), status) {
            (Some(([], Notice::Attached(_))), _) if self.excerpts.between != Between::Nothing => {
                self.attachments.push(pasted.text.clone());
                Between::Nothing
            }
            (Some((_, Notice::Detached(_))), _) => Between::Text,
            (_, LineStatus::Foreign) if !is_servers(&pasted.text) => Between::Text,
            (_, LineStatus::Blank) => Between::EmptyLine,
            _ => Between::Nothing,
        };
        self.excerpts.between = self.excerpts.between.max(between);
        self.count(status, place)
    }

    #[inline(always)]
    fn count(&mut self, status: LineStatus, (file, number): (&str, u64)) -> Result<()> {
        self.line_stats.add(status, file, number)?;
        if self.pipeline.count_if_due() {
            self.send_records()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn look_for_gap(
        &mut self,
        line: &Line<'_>,
        pid: Option<u32>,
        (file, number): (&str, u64),
    ) -> Result<()> {
        if let Some(gap) = self.excerpts.gap_before(line, pid, &self.pipeline) {
            self.caveats.add_gap(gap, file, number);
            match gap {
                Gap::Marked | Gap::Unmarked => self.begin_excerpt()?,
                Gap::Short => self
                    .pipeline
                    .catalog()
                    .add_shortfall(Shortfall::StretchesCut, 1),
                Gap::Doubtful => {}
            }
        }
        self.attachments.clear();
        Ok(())
    }

    /// What is said once for the whole log passes on to the last excerpt.
    #[cold]
    fn begin_excerpt(&mut self) -> Result<()> {
        let (ending, mut next) = (&mut self.pipeline, new_pipeline(self.options));
        next.is_ordered = ending.is_ordered;
        next.parser.summary = std::mem::take(&mut ending.parser.summary);
        next.parser.filter = std::mem::take(&mut ending.parser.filter);
        next.notices.errors = std::mem::take(&mut ending.notices.errors);
        ending.flush(0);
        ending.close();
        self.end_stream()?;
        (self.pipeline, self.has_earlier_excerpt) = (next, true);
        for text in &self.attachments {
            self.pipeline.line(text.as_bytes(), Context::default());
        }
        Ok(())
    }

    fn mark_as_perf(&mut self) {
        let mut unavailable = self.pipeline.header.unavailable.iter_mut().flatten();
        if let Some((_, reason)) =
            unavailable.find(|(instrument, _)| *instrument == Instrument::ServerState)
            && reason != FROM_PERF
        {
            *reason = FROM_PERF.into();
        }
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
        if self.pipeline.parser.summary.is_perfs() {
            self.mark_as_perf();
        }
        let pipeline = &mut self.pipeline;
        pipeline.flush(0);
        let errors = std::mem::take(&mut pipeline.notices.errors);
        let summary = &pipeline.parser.summary;
        ensure!(
            !summary.lacks_columns,
            "the table in {name} lacks the column for calls, errors or seconds; record it without -U"
        );
        let has_calls =
            pipeline.has_calls() || self.has_earlier_excerpt || !summary.rows.is_empty();
        if !has_calls {
            self.line_stats.require_no_damage(name)?;
        }
        ensure!(
            has_calls,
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
        self.caveats.report(pipeline);
        pipeline.close();
        self.send_records()?;
        self.missing.report(&mut self.pipeline);
        self.end_stream()?;
        Ok(self.stated_pids_seen)
    }

    fn end_stream(&mut self) -> Result<()> {
        let process_table = &self.pipeline.inference.shared.process_table;
        self.stated_pids_seen
            .extend(process_table.stated_pids_seen());
        self.pipeline.catalog().push(Record::End);
        self.send_records()
    }
}

fn new_pipeline(options: &Options) -> Pipeline {
    let scope = Scope {
        imported: true,
        ..options.scope.clone()
    };
    let header = pipeline::header(ServerInfo::default(), scope, Some(NO_STATE));
    let mut pipeline = Pipeline::new(header, &options.roles, None);
    if let Some(most) = options.most_queries {
        *pipeline.catalog() = Catalog::for_queries(most);
    }
    pipeline
}

/// The server's log can share a terminal with strace, and then does not part two excerpts.
fn is_servers(text: &str) -> bool {
    [
        "LOG",
        "ERROR",
        "WARNING",
        "DETAIL",
        "HINT",
        "STATEMENT",
        "CONTEXT",
    ]
    .iter()
    .any(|level| {
        text.split_once(level)
            .is_some_and(|(_, rest)| rest.starts_with(':'))
    })
}
