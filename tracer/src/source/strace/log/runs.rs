//! Sorts the files that a user names into runs of strace. `-ff` writes one file for each process.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use rustc_hash::FxHashSet;

use super::input::{Input, unreadable};
use crate::source::strace::syntax::{line, notice};

pub enum Run {
    Single(Input),
    /// Each file with the pid in its name.
    Split(Vec<(Input, u32)>),
}

pub struct Runs {
    pub runs: Vec<Run>,
    /// `None` if some input is no regular file.
    pub bytes: Option<u64>,
}

/// `capture` is where the import will be saved, and `is_capture` whether a capture is there now.
pub fn find(paths: &[PathBuf], capture: Option<&Path>, is_capture: bool) -> Result<Runs> {
    let mut found = Runs {
        runs: Vec::new(),
        bytes: Some(0),
    };
    let mut split: BTreeMap<PathBuf, Vec<(Input, u32)>> = BTreeMap::new();
    let identity = |file: &fs::Metadata| (file.dev(), file.ino());
    let capture = capture
        .and_then(|path| fs::metadata(path).ok())
        .map(|metadata| identity(&metadata));
    let mut seen = FxHashSet::default();
    for path in paths {
        let is_standard = Input::at(path) == Input::Standard;
        let files = if is_standard {
            vec![PathBuf::from("/dev/stdin")]
        } else {
            files_in(path)?
        };
        for file in files {
            let input = if is_standard {
                Input::Standard
            } else {
                Input::File(file.clone())
            };
            let name = input.name();
            let metadata = fs::metadata(&file).map_err(|error| unreadable(&name, &error))?;
            // An earlier import's capture may lie among the logs.
            if capture == Some(identity(&metadata))
                && file != *path
                && !is_standard
                && pid_in_name(&file).is_none()
                && is_capture
            {
                continue;
            }
            ensure!(
                capture != Some(identity(&metadata)),
                "the capture would replace the log {name}; give -o another name"
            );
            ensure!(
                seen.insert(identity(&metadata)),
                "{name} is given twice, so its calls would count twice; give it once"
            );
            found.bytes = found
                .bytes
                .filter(|_| metadata.is_file())
                .map(|bytes| bytes + metadata.len());
            match pid_in_name(&file).filter(|_| metadata.is_file() && names_no_process(&input)) {
                Some((prefix, pid)) => split.entry(prefix).or_default().push((input, pid)),
                None => found.runs.push(Run::Single(input)),
            }
        }
    }
    found.runs.extend(split.into_values().map(Run::Split));
    Ok(found)
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let name = path.display().to_string();
    let entries = fs::read_dir(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries
        .map_err(|error| unreadable(&name, &error))?
        .into_iter();
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<_> = visible
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
        .collect();
    ensure!(
        !files.is_empty(),
        "{name} has no files in it; give the directory that `strace -ff -o DIRECTORY/trace` wrote"
    );
    files.sort();
    Ok(files)
}

/// Whether the first line has no pid. A log with pids is not from `-ff`, whatever its name.
fn names_no_process(input: &Input) -> bool {
    let first_line = || {
        let mut lines = input.open(&ProgressBar::hidden()).ok()?;
        lines.advance().ok()?;
        let text = lines.current().trim_ascii_end();
        Some(line::split_prefix(text).0.pid_field.is_none() && notice::split(text).is_none())
    };
    first_line().unwrap_or(false)
}

/// `trace.1234`, perhaps with `.gz`, `.log` or `.txt` added since.
fn pid_in_name(path: &Path) -> Option<(PathBuf, u32)> {
    let mut path = path.to_owned();
    while path
        .extension()
        .is_some_and(|suffix| suffix == "gz" || suffix == "log" || suffix == "txt")
    {
        path.set_extension("");
    }
    let pid = path.extension()?.to_str()?.parse().ok()?;
    // A date is longer than any pid.
    (pid <= 1 << 22).then(|| (path.with_extension(""), pid))
}
