//! Walks a capture's records without decoding them, and reads the file with some of them left out.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
};

use super::{LARGEST_RECORD, MAGIC};

const FRAME_HEAD: u64 = 8;

/// Enough for a record's name, and the first number in it.
const BODY_START: usize = 24;

pub struct Frame {
    pub range: Range<u64>,
    checksum: u32,
    body_start: [u8; BODY_START],
}

impl Frame {
    /// Those that the file has in whole, up to the first whose length is damaged.
    pub fn all(file: &File) -> impl Iterator<Item = Self> {
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let first = Self::at(file, MAGIC.len() as u64 + 4);
        std::iter::successors(first, |frame| Self::at(file, frame.range.end))
            .take_while(move |frame| frame.range.end <= size)
    }

    fn at(file: &File, at: u64) -> Option<Self> {
        let mut bytes = [0; FRAME_HEAD as usize + BODY_START];
        let read = file.read_at(&mut bytes, at).ok()?;
        let (length, rest) = bytes.split_first_chunk().filter(|_| read >= 8)?;
        let (checksum, start) = rest.split_first_chunk()?;
        let length = Some(u32::from_le_bytes(*length))
            .filter(|length| (1..=LARGEST_RECORD).contains(length))?;
        Some(Self {
            range: at..at + FRAME_HEAD + u64::from(length),
            checksum: u32::from_le_bytes(*checksum),
            body_start: start.try_into().ok()?,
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

    /// `None` if it is damaged.
    pub fn body(&self, file: &File) -> Option<Vec<u8>> {
        let start = self.range.start + FRAME_HEAD;
        let mut bytes = vec![0; (self.range.end - start) as usize];
        file.read_exact_at(&mut bytes, start).ok()?;
        (crc32fast::hash(&bytes) == self.checksum).then_some(bytes)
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
