//! Reads a capture, up to the point where it is cut or damaged.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{MAGIC, VERSION, body::Head, columns, seek};
use crate::model::{quality::Note, record::Record};

enum Next {
    Record(Box<Record>),
    /// The file ends here, or inside a record.
    End,
    Damaged,
}

/// Gives `sink` the records of a capture, except for intervals that a later running total includes.
pub fn read(path: &Path, sink: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let shown = path.display().to_string();
    let file = File::open(path).map_err(|error| unreadable(&shown, &error))?;
    read_from(seek::open(file), &shown, sink)
}

pub fn is_capture(path: &Path) -> bool {
    // Opening a pipe would wait for its writer.
    path.is_file()
        && File::open(path)
            .and_then(|mut file| take(&mut file, MAGIC.len()))
            .is_ok_and(|start| start == MAGIC)
}

pub(super) fn unreadable(shown: &str, error: &io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        io::ErrorKind::PermissionDenied => "a capture is private: use sudo, or chown it",
        _ => "give a file that `pgstrace trace -o FILE` wrote",
    };
    anyhow!("cannot read {shown}: {error}; {advice}")
}

pub fn read_from(
    mut input: impl Read,
    shown: &str,
    mut sink: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let unreadable = |error: io::Error| unreadable(shown, &error);
    let preamble = take(&mut input, MAGIC.len() + 4).map_err(unreadable)?;
    let version = preamble
        .strip_prefix(MAGIC)
        .and_then(|rest| rest.as_array());
    let Some(version) = version.copied().map(u32::from_le_bytes) else {
        bail!(
            "{shown} is not a pgstrace capture; make one with `pgstrace trace -o FILE`, or from a log of strace with `pgstrace import LOG -o FILE`"
        );
    };
    ensure!(
        (1..=VERSION).contains(&version),
        "{shown} is in capture format {version}, and this pgstrace reads formats 1 to \
         {VERSION}; upgrade pgstrace"
    );

    let mut is_between_streams = true;
    for index in 0u64.. {
        match next(&mut input).map_err(unreadable)? {
            Next::Record(record) if is_between_streams == matches!(*record, Record::Header(_)) => {
                is_between_streams = *record == Record::End;
                sink(*record).with_context(|| format!("cannot use {shown}"))?;
            }
            _ if index == 0 => bail!("{shown} is cut or damaged in its header; copy it again"),
            Next::End => break,
            Next::Record(_) | Next::Damaged => {
                return sink(Record::Note(Note {
                    text: format!("{shown} is damaged part of the way. The rest was not read."),
                    incomplete: true,
                }));
            }
        }
    }
    Ok(())
}

fn next(input: &mut impl Read) -> io::Result<Next> {
    let Ok(head) = take(input, Head::SIZE)?.try_into() else {
        return Ok(Next::End);
    };
    let Some(head) = Head::parse(head) else {
        return Ok(Next::Damaged);
    };
    let stored = take(input, head.length as usize)?;
    if stored.len() < head.length as usize {
        return Ok(Next::End);
    }
    let record = head.unpack(stored).and_then(|body| decode(&body));
    Ok(record.map_or(Next::Damaged, Next::Record))
}

/// From format 7, the series' sums follow the rest of the record, in columns.
fn decode(mut body: &[u8]) -> Option<Box<Record>> {
    let mut record: Box<Record> = rmp_serde::from_read(&mut body).ok()?;
    match &mut *record {
        _ if body.is_empty() => {}
        Record::Interval(interval) => interval.calls = columns::unpack(body)?,
        Record::Sums(sums) => {
            sums.calls = columns::unpack(body)?
                .into_iter()
                .map(|(_, calls)| calls)
                .collect()
        }
        _ => return None,
    }
    Some(record)
}

/// Reads `count` bytes, or as many as are left.
fn take(input: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count.min(1 << 20));
    input.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
