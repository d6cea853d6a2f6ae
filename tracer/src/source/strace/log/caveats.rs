//! Tells the reader what was cut from a log, what was ambiguous in it, and how that was decided.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{excerpts::Gap, line_stats::LineNumbers};
use crate::source::strace::{parse::filter::Kept, paste::Caveat, pipeline::Pipeline};

/// A note with `{}` for its line numbers, and whether it makes the report incomplete.
type Wording = (&'static str, bool);

#[derive(Default)]
pub struct Caveats(BTreeMap<Wording, LineNumbers>);

impl Caveats {
    /// Fails if the caveat is one that leaves nothing to trust.
    pub fn add(&mut self, caveat: Caveat, file: &str, number: u64) -> Result<()> {
        let wording = of_line(caveat);
        ensure!(
            caveat != Caveat::QuotedPrintable,
            wording.0.replace("{}", &format!("line {number} of {file}"))
        );
        self.0.entry(wording).or_default().add(file, number);
        Ok(())
    }

    pub fn add_gap(&mut self, gap: Gap, file: &str, number: u64) {
        self.0.entry(of_gap(gap)).or_default().add(file, number);
    }

    pub fn report(&self, pipeline: &mut Pipeline) {
        for (&(text, incomplete), numbers) in &self.0 {
            pipeline.note(text.replace("{}", &numbers.list()), incomplete);
        }
        // perf always prints a call as it returns.
        let kept = pipeline.parser.filter.kept();
        if let Some((kept, is_certain)) =
            kept.filter(|&(kept, _)| kept == Kept::Failed || !pipeline.header.is_from_perf())
        {
            pipeline.note(of_filter(kept, is_certain), is_certain);
        }
    }
}

#[rustfmt::skip]
fn of_line(caveat: Caveat) -> Wording {
    match caveat {
        Caveat::LinesLeftOut => ("Lines were cut out of the log ({}), so the counts are too low.", true),
        Caveat::ArgumentsCut => ("Parts of some lines were cut ({}). Their calls are counted, but may lack their files, sizes, times or statements.", true),
        Caveat::ResultCut => ("Some calls were cut before their result ({}), and are not counted.", true),
        Caveat::SecondCall => ("Some lines hold more than one call ({}). Only the first is counted: put each call on a line of its own.", true),
        Caveat::EventsLost => ("perf lost events ({}), so the counts are too low. Record with a larger -m.", true),
        Caveat::QuotedPrintable => ("{} is in a mail's quoted-printable encoding; use `python3 -m quopri -d < FILE | pgstrace import -`", true),
        Caveat::TakenAsLineNumbers => ("The numbers in front of the lines are ambiguous (from {}). They rise line by line, so they were taken as line numbers. If they are pids, write them as [pid N].", false),
        Caveat::TakenAsPids => ("The numbers in front of the lines are ambiguous (from {}). They were taken as pids, though none repeats. If they are line numbers, remove them.", false),
        Caveat::TakenAsCall => ("Some lines are ambiguous ({}): each may be a sentence, and was counted as a call with a remark. Remove any that is not a call.", false),
        Caveat::DurationInRemark => ("Some lines are ambiguous ({}): a duration follows a remark, and was taken as a part of the remark. If it is the call's, move the remark after it.", false),
        Caveat::UncertainBreak => ("Some wrapped statements are ambiguous ({}): their text may have a space too many or too few where the line was broken.", false),
        Caveat::SeveralSources => ("The prefixes name more than one source of calls ({}). Lines with the same pid were taken as one process: if they are from different servers, import each apart.", false),
    }
}

#[rustfmt::skip]
fn of_gap(gap: Gap) -> Wording {
    match gap {
        Gap::Marked => ("The log is in several excerpts, far apart in time (a new one begins at {}). They are added up, and the time between them is given to no call and no query.", false),
        Gap::Unmarked => ("The time jumps by 10 minutes or more ({}), which is ambiguous. It was taken as a gap between excerpts, and is given to no call and no query. If the log is whole, a query computed for that long or the clock was changed.", true),
        Gap::Doubtful => ("A query makes no call for over a minute (before {}), which is ambiguous. The time was given to the query. If the log was cut there, put a line of ... in the place.", false),
        Gap::Short => ("The calls after a cut ({}) are charged to any statement that was running before it.", false),
    }
}

fn of_filter(kept: Kept, is_certain: bool) -> String {
    let (missing, flag, effect) = match kept {
        Kept::Successful => ("Failed", "-z", "errors read as 0"),
        Kept::Failed => ("Successful", "-Z", "the counts are only of failures"),
    };
    let verb = if is_certain { "were" } else { "may have been" };
    format!(
        "{missing} calls {verb} filtered out of the log, as by strace {flag}, so {effect}. Record without {flag} to see every call."
    )
}
