//! What kind of PostgreSQL file a descriptor refers to.
//!
//! Only a file's name and its directory's name count, so tablespaces and a symlinked or mounted
//! `pg_wal` need no special case.

use bytemuck::{Pod, Zeroable};

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct FileClass(pub u8);

/// Tells one file of a relation or an SLRU from another, in every process alike. 0 for other files.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct FileId(pub u64);

/// The start of a name, padded with NULs.
pub type Name = [u8; 40];

/// Where every process of the server writes its log.
pub const STANDARD_ERROR: i32 = 2;

const WAL_NAME_LEN: usize = 24;

impl FileClass {
    /// The call has no descriptor.
    pub const NONE: Self = Self(0);
    pub const RELATION: Self = Self(1);
    pub const WAL: Self = Self(2);
    pub const TEMP: Self = Self(3);
    pub const SLRU: Self = Self(4);
    pub const SOCKET: Self = Self(5);
    pub const OTHER: Self = Self(6);
    /// WAL that is open with `O_DSYNC`, so that each write is a sync too.
    pub const SYNCED_WAL: Self = Self(7);
    /// Whatever is behind [`STANDARD_ERROR`]: a file, or a pipe to what collects the log.
    pub const LOG: Self = Self(8);

    /// Whether it is one of the files that hold the database's contents.
    #[inline(always)]
    pub fn is_storage(self) -> bool {
        !matches!(self, Self::NONE | Self::SOCKET | Self::OTHER | Self::LOG)
    }

    /// Classifies a regular file.
    #[inline(always)]
    pub fn of_file(name: &Name, directory: &Name) -> Self {
        if has(name, 0, b"pgsql_tmp") || has(directory, 0, b"pgsql_tmp") {
            Self::TEMP
        } else if is_wal_segment(name) || has(name, 0, b"xlogtemp.") {
            Self::WAL
        } else if is_relation(name, directory) {
            Self::RELATION
        } else if is_slru_directory(directory) {
            Self::SLRU
        } else {
            Self::OTHER
        }
    }
}

#[inline(always)]
fn is_wal_segment(name: &Name) -> bool {
    name[..WAL_NAME_LEN]
        .iter()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F'))
        && (name[WAL_NAME_LEN] == 0 || has(name, WAL_NAME_LEN, b".partial\0"))
}

/// `16384`, `16384_vm`, `16384.1` or a temporary table's `t3_16384`, in a database's directory.
#[inline(always)]
fn is_relation(name: &Name, directory: &Name) -> bool {
    let numbered = name[0].is_ascii_digit() || name[0] == b't' && name[1].is_ascii_digit();
    numbered && (is_oid(directory) || has(directory, 0, b"global\0"))
}

#[inline(always)]
fn is_oid(name: &Name) -> bool {
    name[0] != 0
        && name[..11]
            .iter()
            .all(|&byte| byte == 0 || byte.is_ascii_digit())
}

#[inline(always)]
fn is_slru_directory(name: &Name) -> bool {
    has(name, 0, b"pg_xact\0")
        || has(name, 0, b"pg_subtrans\0")
        || has(name, 0, b"offsets\0")
        || has(name, 0, b"members\0")
        || has(name, 0, b"pg_commit_ts\0")
        || has(name, 0, b"pg_notify\0")
        || has(name, 0, b"pg_serial\0")
}

/// Compares without `memcmp`, which the BPF target lacks, and without a branch for each byte.
#[inline(always)]
fn has<const N: usize>(name: &Name, at: usize, text: &[u8; N]) -> bool {
    let pairs = name[at..].iter().zip(text);
    pairs.fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(path: &str) -> FileClass {
        let pad = |text: &str| {
            let mut name = [0; 40];
            let len = text.len().min(39);
            name[..len].copy_from_slice(&text.as_bytes()[..len]);
            name
        };
        let (directory, name) = path.split_once('/').unwrap();
        FileClass::of_file(&pad(name), &pad(directory))
    }

    #[test]
    fn classifies_the_files_of_a_data_directory() {
        for (path, expected) in [
            ("5/16384", FileClass::RELATION),
            ("16400/16384_fsm", FileClass::RELATION),
            ("16400/16384.12", FileClass::RELATION),
            ("5/t3_16384", FileClass::RELATION),
            ("global/1262", FileClass::RELATION),
            ("global/pg_control", FileClass::OTHER),
            ("5/pg_internal.init", FileClass::OTHER),
            ("2026-logs/25.log", FileClass::OTHER),
            ("pg_wal/00000001000000000000000A", FileClass::WAL),
            ("5/00000001000000000000000A", FileClass::WAL),
            ("pg_wal/00000001000000000000000A.partial", FileClass::WAL),
            ("pg_wal/xlogtemp.4242", FileClass::WAL),
            ("pg_wal/00000002.history", FileClass::OTHER),
            ("status/00000001000000000000000A.ready", FileClass::OTHER),
            ("pgsql_tmp/pgsql_tmp4242.0", FileClass::TEMP),
            ("pgsql_tmp4242.0.fileset/i1of8.p0.0", FileClass::TEMP),
            ("pg_xact/0000", FileClass::SLRU),
            ("members/0001", FileClass::SLRU),
            ("pg_notify/000000000000000", FileClass::SLRU),
        ] {
            assert_eq!(class(path), expected, "{path}");
        }
    }
}
