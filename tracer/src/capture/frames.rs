//! Walks a capture's records without decoding them, and reads the file with some of them left out.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::FileExt,
};

use super::{
    MAGIC,
    body::{Head, PLAIN_START},
};
use crate::model::record::{Header, Record};

pub struct Frame {
    pub range: Range<u64>,
    head: Head,
    body_start: [u8; PLAIN_START],
    /// Known from the start for a short record.
    is_intact: Option<bool>,
}

/// Most of a capture's records are shorter than this, and many of them come with one read.
const SHORT: usize = 2048;

impl Frame {
    /// Those that the file has in whole, up to the first whose length is damaged. It moves the
    /// file's position.
    pub fn all(file: &File) -> impl Iterator<Item = Self> {
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let mut input = BufReader::with_capacity(2 * SHORT, file);
        let first = (input.seek(SeekFrom::Start(MAGIC.len() as u64 + 4)).ok())
            .and_then(|at| Self::next(&mut input, at));
        std::iter::successors(first, move |frame| Self::next(&mut input, frame.range.end))
            .take_while(move |frame| frame.range.end <= size)
    }

    fn next(input: &mut BufReader<&File>, at: u64) -> Option<Self> {
        let (mut head, mut body) = ([0; Head::SIZE], [0; SHORT]);
        input.read_exact(&mut head).ok()?;
        let head = Head::parse(head)?;
        let length = head.length as usize;
        let is_short = length <= SHORT;
        let read = if is_short { length } else { PLAIN_START };
        input.read_exact(&mut body[..read]).ok()?;
        input.seek_relative((length - read) as i64).ok()?;
        Some(Self {
            range: at..at + (Head::SIZE + length) as u64,
            head,
            body_start: *body.first_chunk()?,
            is_intact: is_short.then(|| head.fits(&body[..read])),
        })
    }

    /// The name of its variant of `Record`, and what follows that. In MessagePack a variant is a
    /// short string, inside a map of one entry if it has fields.
    fn name_and_fields(&self) -> Option<(&[u8], &[u8])> {
        let body = self
            .body_start
            .strip_prefix(b"\x81")
            .unwrap_or(&self.body_start);
        let (marker, rest) = body.split_first()?;
        rest.split_at_checked(marker.checked_sub(0xa0)?.into())
    }

    pub fn name(&self) -> &[u8] {
        self.name_and_fields().map_or(b"", |(name, _)| name)
    }

    /// An interval's end.
    pub fn first_number(&self) -> Option<u64> {
        rmp_serde::from_slice(self.name_and_fields()?.1.get(1..)?).ok()
    }

    fn stored(&self, file: &File) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.head.length as usize];
        file.read_exact_at(&mut bytes, self.range.start + Head::SIZE as u64)
            .ok()?;
        Some(bytes)
    }

    pub fn is_intact(&self, file: &File) -> bool {
        let fits = |stored: Vec<u8>| self.head.fits(&stored);
        (self.is_intact).unwrap_or_else(|| self.stored(file).is_some_and(fits))
    }

    /// `None` if it is damaged, or another record.
    pub fn header(&self, file: &File) -> Option<Header> {
        match rmp_serde::from_slice(&self.head.unpack(self.stored(file)?)?).ok()? {
            Record::Header(header) => Some(header),
            _ => None,
        }
    }
}

struct SkippingReader {
    file: File,
    position: u64,
    /// The ranges still to skip, in reverse order so that the next can be popped.
    gaps: Vec<Range<u64>>,
}

/// `gaps` are in the order of the file.
pub fn read_without(file: File, mut gaps: Vec<Range<u64>>) -> impl Read {
    gaps.reverse();
    let position = 0;
    BufReader::new(SkippingReader {
        file,
        position,
        gaps,
    })
}

impl Read for SkippingReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(gap) = self.gaps.pop_if(|gap| gap.start == self.position) {
            self.position = gap.end;
        }
        let until_gap = self
            .gaps
            .last()
            .map_or(u64::MAX, |gap| gap.start - self.position);
        let most = until_gap.min(into.len() as u64) as usize;
        let read = self.file.read_at(&mut into[..most], self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}
