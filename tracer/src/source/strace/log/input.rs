//! Reads a log line by line, through gzip and a byte order mark.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use memchr::{memchr_iter, memchr2, memchr3};

/// Four times the longest line of `-s 1000000`.
const LONGEST_LINE: u64 = 16 << 20;
const BUFFER: usize = 64 << 10;

/// strace escapes these itself, so they come from a terminal or a web page.
const ESCAPE: u8 = 0x1b;
const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

/// A terminal's log can have a few carriage returns in one line.
const MOST_CARRIAGE_RETURNS: usize = 5;

const GZIP: &[u8] = b"\x1f\x8b";

/// The first bytes of formats that are mistaken for a log, and what to do instead.
const OTHER_FORMATS: [(&[u8], &str); 5] = [
    (
        b"\x89pgstrace",
        "it is a capture already; give it to `pgstrace report`",
    ),
    (
        b"\x28\xb5\x2f\xfd",
        "it is compressed with zstd; use `zstdcat FILE | pgstrace import -`",
    ),
    (
        b"\xfd7zXZ",
        "it is compressed with xz; use `xzcat FILE | pgstrace import -`",
    ),
    (
        b"BZh9",
        "it is compressed with bzip2; use `bzcat FILE | pgstrace import -`",
    ),
    (b"PK\x03\x04", "it is a zip archive; unpack it first"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    Standard,
    File(PathBuf),
}

impl Input {
    pub fn at(path: &Path) -> Self {
        if path == Path::new("-") {
            Self::Standard
        } else {
            Self::File(path.into())
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Standard => "standard input".into(),
            Self::File(path) => path.display().to_string(),
        }
    }

    pub fn open(&self, progress: &ProgressBar) -> Result<Lines> {
        let raw: Box<dyn Read> = match self {
            Self::Standard => Box::new(io::stdin()),
            Self::File(path) => {
                Box::new(File::open(path).map_err(|error| unreadable(&self.name(), &error))?)
            }
        };
        Lines::new(self.name(), Box::new(progress.wrap_read(raw)))
    }
}

pub fn unreadable(name: &str, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot read {name}: {error}; give a file or a directory that strace wrote, or - for standard input"
    )
}

pub struct Lines {
    pub name: Rc<str>,
    reader: BufReader<Box<dyn Read>>,
    /// The current line's length if it is at the start of the buffer, or else 0.
    in_buffer: usize,
    line: Vec<u8>,
    /// The current line's number, from 1.
    pub number: u64,
    /// Why the rest of a compressed file could not be read.
    pub damage: Option<String>,
    is_compressed: bool,
}

impl Lines {
    pub fn new(name: String, mut raw: Box<dyn Read>) -> Result<Self> {
        let mut start = Vec::new();
        (raw.by_ref().take(16).read_to_end(&mut start))
            .map_err(|error| unreadable(&name, &error))?;
        if let Some((_, advice)) = OTHER_FORMATS
            .iter()
            .find(|(magic, _)| start.starts_with(magic))
        {
            bail!("{name} is not strace output: {advice}");
        }
        let is_compressed = start.starts_with(GZIP);
        let mut bytes: Box<dyn Read> = Box::new(Cursor::new(start).chain(raw));
        if is_compressed {
            bytes = Box::new(MultiGzDecoder::new(bytes));
        }
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        Ok(Self {
            name: name.into(),
            reader: BufReader::with_capacity(BUFFER, Box::new(text)),
            in_buffer: 0,
            line: Vec::new(),
            number: 0,
            damage: None,
            is_compressed,
        })
    }

    /// With its line end, if it has one.
    pub fn current(&self) -> &[u8] {
        match self.in_buffer {
            0 => &self.line,
            length => &self.reader.buffer()[..length],
        }
    }

    /// Returns whether there was another line.
    #[inline]
    pub fn advance(&mut self) -> Result<bool> {
        self.reader.consume(self.in_buffer);
        self.number += 1;
        let buffer = self.reader.buffer();
        let end =
            memchr3(b'\n', ESCAPE, NO_BREAK_SPACE[0], buffer).filter(|&end| buffer[end] == b'\n');
        self.in_buffer = end.map_or(0, |end| end + 1);
        if self.in_buffer > 0 {
            Ok(true)
        } else {
            self.gather()
        }
    }

    /// The slow path, for a line that is not whole in the buffer or that needs cleaning.
    fn gather(&mut self) -> Result<bool> {
        self.line.clear();
        if self.damage.is_some() {
            return Ok(false);
        }
        match self
            .reader
            .by_ref()
            .take(LONGEST_LINE + 1)
            .read_until(b'\n', &mut self.line)
        {
            Ok(_) => {}
            Err(error) if self.is_compressed && self.number > 1 => {
                self.damage = Some(error.to_string())
            }
            Err(error) => return Err(unreadable(&self.name, &error)),
        }
        let (name, number) = (&self.name, self.number);
        ensure!(
            number > 1 || !self.line.contains(&0),
            "{name} is not strace output: it is not text. If it is an archive, unpack it first"
        );
        ensure!(
            self.line.len() as u64 <= LONGEST_LINE,
            "line {number} of {name} is longer than the limit of {} MB. If strace wrote it, record \
             with a smaller -s, or cut it out",
            LONGEST_LINE >> 20
        );
        ensure!(
            number > 1 || memchr_iter(b'\r', &self.line).count() <= MOST_CARRIAGE_RETURNS,
            "the lines of {name} end in a bare CR; use `tr '\\r' '\\n' < FILE | pgstrace import -`"
        );
        let has_line = !self.line.is_empty();
        if memchr2(ESCAPE, NO_BREAK_SPACE[0], &self.line).is_some() {
            let text = String::from_utf8_lossy(&self.line).replace('\u{a0}', " ");
            self.line = anstream::adapter::strip_str(&text).to_string().into();
        }
        Ok(has_line)
    }
}
