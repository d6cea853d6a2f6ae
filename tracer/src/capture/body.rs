//! One record's bytes in a file: a length, a checksum and a body, which may be compressed.

use std::io::{Read, Write};

use anyhow::{Result, ensure};
use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};

/// Far above any real record. It stops a damaged length from exhausting memory.
const LARGEST: u32 = 256 << 20;

/// Set in the length of a compressed body.
const COMPRESSED: u32 = 1 << 31;

/// This much of a body is never compressed: enough for a record's name, and the first number in it.
pub const PLAIN_START: usize = 24;

/// Setting up the compressor is not worth it for less.
const SMALLEST_COMPRESSED: usize = 512;

#[derive(Clone, Copy)]
pub struct Head {
    pub length: u32,
    is_compressed: bool,
    checksum: u32,
}

impl Head {
    pub const SIZE: usize = 8;

    /// `None` if it is damaged.
    pub fn parse(bytes: [u8; Self::SIZE]) -> Option<Self> {
        let [length, checksum] = bytemuck::cast::<_, [u32; 2]>(bytes).map(u32::from_le);
        let head = Self {
            length: length & !COMPRESSED,
            is_compressed: length & COMPRESSED != 0,
            checksum,
        };
        (1..=LARGEST).contains(&head.length).then_some(head)
    }

    pub fn fits(self, stored: &[u8]) -> bool {
        crc32fast::hash(stored) == self.checksum
    }

    /// The record's MessagePack. `None` if it is damaged.
    pub fn unpack(self, stored: Vec<u8>) -> Option<Vec<u8>> {
        self.fits(&stored).then_some(())?;
        if !self.is_compressed {
            return Some(stored);
        }
        let (start, rest) = stored.split_at_checked(PLAIN_START)?;
        let mut body = start.to_vec();
        DeflateDecoder::new(rest)
            .take(LARGEST.into())
            .read_to_end(&mut body)
            .ok()?;
        Some(body)
    }
}

pub fn append(file: &mut Vec<u8>, body: &[u8]) -> Result<()> {
    ensure!(body.len() <= LARGEST as usize, "a record is too large");
    let start = file.len() + Head::SIZE;
    file.resize(start, 0);
    let mut flag = 0;
    if body.len() < SMALLEST_COMPRESSED {
        file.extend(body);
    } else {
        file.extend(&body[..PLAIN_START]);
        let mut encoder = DeflateEncoder::new(&mut *file, Compression::new(4));
        encoder.write_all(&body[PLAIN_START..])?;
        encoder.finish()?;
        flag = COMPRESSED;
    }
    let head = [
        (file.len() - start) as u32 | flag,
        crc32fast::hash(&file[start..]),
    ];
    file[start - Head::SIZE..start]
        .copy_from_slice(&bytemuck::cast::<_, [u8; Head::SIZE]>(head.map(u32::to_le)));
    Ok(())
}
