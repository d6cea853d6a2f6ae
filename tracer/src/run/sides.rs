//! Reads a capture, or a directory of runs, as one side of a comparison.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{
    aggregate,
    analysis::{
        comparison::{Runs, TracedRun},
        diff::Side,
        selection::Selection,
        summary::Summary,
    },
    capture::{directory, folder},
    model::time_range::TimeRange,
};

/// The side is the sum of the runs. It is `None` for an experiment that was not traced.
pub fn read(path: &Path, range: TimeRange, selection: &Selection) -> Result<(Runs, Option<Side>)> {
    let (paths, log) = match path.is_dir() {
        true => (directory::captures_in(path)?, folder::read_log(path)?),
        false => (vec![path.to_owned()], None),
    };
    ensure!(
        !paths.is_empty() || log.is_some(),
        "there is no capture in {0}; if it is an experiment's directory, give its folders: {0}/*",
        path.display()
    );
    let label =
        (log.as_ref()).map_or_else(|| path.display().to_string(), |log| log.variant.clone());
    // The timings are of whole runs, so they say nothing of a part.
    let is_whole = !range.narrows() && !selection.narrows();
    let mut selection = selection.clone();
    if !selection.clients.narrows() {
        selection.clients.application = log.as_ref().and_then(|log| log.application.clone());
    }
    let sum = |paths: &[PathBuf]| {
        let profile = aggregate::read_runs(paths, range, &selection.clients);
        let profile = match range.narrows() {
            true => profile.with_context(|| paths[0].display().to_string())?,
            false => profile?,
        };
        anyhow::Ok(Summary::of(profile, selection.clone()))
    };
    let (mut traced, mut summary) = (Vec::new(), None);
    for one in paths.chunks(1) {
        traced.push(TracedRun::of(summary.insert(sum(one)?)));
    }
    if paths.len() > 1 {
        summary = Some(sum(&paths)?);
    }
    let side = summary.map(|summary| Side {
        label: path.display().to_string(),
        summary,
    });
    let log = log.filter(|_| is_whole);
    Ok((Runs { label, log, traced }, side))
}
