//! Finds a capture's intervals, so that some of them can be read without the rest.

use std::{
    fs::File,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use super::{
    frames::{self, Frame},
    read::{read_from, unreadable},
};
use crate::model::record::{Header, Record, Source};

pub struct Index {
    /// A directory can hold more captures than may be open at once.
    path: PathBuf,
    pub streams: Vec<IndexedStream>,
}

pub struct IndexedStream {
    pub header: Header,
    /// Where each interval begins, and then where the last one ends.
    pub edges_ns: Vec<u64>,
    bytes: Range<u64>,
    /// The records that only some ranges need.
    optional: Vec<(Range<u64>, NeededBy)>,
}

enum NeededBy {
    /// A range that has this interval.
    Interval(usize),
    /// A range that begins with this interval, or before it.
    IntervalsUpTo(usize),
    /// It is about the whole trace.
    NoRange,
}

impl Index {
    pub fn of(path: &Path) -> Result<Self> {
        let shown = path.display().to_string();
        let metadata = path
            .metadata()
            .map_err(|error| unreadable(&shown, &error))?;
        ensure!(
            metadata.is_file(),
            "--from and --to need a capture in a regular file, and {shown} is none; save it first"
        );
        let file = File::open(path).map_err(|error| unreadable(&shown, &error))?;
        let streams = streams(&file);
        if streams.is_empty() {
            // This says what is wrong with it.
            read_from(frames::read_without(file, Vec::new()), &shown, |_| Ok(()))?;
        }
        Ok(Self {
            path: path.into(),
            streams,
        })
    }

    /// Gives `sink` the records that matter to these intervals of each stream. A stream with no
    /// chosen interval is left out.
    pub fn read(
        self,
        chosen: &[Range<usize>],
        sink: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        if chosen.iter().all(Range::is_empty) {
            return Ok(());
        }
        let mut gaps = Vec::new();
        for (stream, chosen) in self.streams.into_iter().zip(chosen) {
            let last = stream.edges_ns.len().saturating_sub(2);
            let is_needed = |needed_by: &NeededBy| match *needed_by {
                NeededBy::Interval(number) => chosen.contains(&number.min(last)),
                NeededBy::IntervalsUpTo(number) => chosen.start <= number,
                NeededBy::NoRange => false,
            };
            match chosen.is_empty() {
                true => gaps.push(stream.bytes),
                false => gaps.extend(
                    stream
                        .optional
                        .into_iter()
                        .filter(|frame| !is_needed(&frame.1))
                        .map(|frame| frame.0),
                ),
            }
        }
        let shown = self.path.display().to_string();
        let file = File::open(&self.path).map_err(|error| unreadable(&shown, &error))?;
        read_from(frames::read_without(file, gaps), &shown, sink)
    }
}

/// It stops at damage, which the reader then reports.
fn streams(file: &File) -> Vec<IndexedStream> {
    let mut streams: Vec<IndexedStream> = Vec::new();
    for frame in Frame::all(file) {
        if frame.name() == b"Header" {
            let Some(header) = frame.header(file) else {
                break;
            };
            streams.push(IndexedStream {
                header,
                edges_ns: vec![0],
                bytes: frame.range.clone(),
                optional: Vec::new(),
            });
        }
        let Some(stream) = streams.last_mut() else {
            break;
        };
        let next = stream.edges_ns.len() - 1;
        let needed_by = match frame.name() {
            b"Interval" => match frame.first_number() {
                Some(end_ns) if Some(&end_ns) >= stream.edges_ns.last() => {
                    stream.edges_ns.push(end_ns);
                    Some(NeededBy::Interval(next))
                }
                _ => break,
            },
            b"Slow" | b"SingleCalls" | b"LockWaits" => Some(NeededBy::Interval(next)),
            // With eBPF, these are about the moment at which they were written.
            b"Note" if next > 0 && stream.header.source == Source::Ebpf => {
                Some(NeededBy::Interval(next))
            }
            b"LongTimes" => Some(NeededBy::IntervalsUpTo(next.saturating_sub(1))),
            b"Sums" | b"Cost" | b"Statistics" => Some(NeededBy::NoRange),
            _ => None,
        };
        stream.bytes.end = frame.range.end;
        stream
            .optional
            .extend(needed_by.map(|needed_by| (frame.range, needed_by)));
    }
    streams
}
