//! A process's descriptors, and the class of each: by its path, or else by what is done with it.

use std::{cell::Cell, ffi::OsStr, hash::BuildHasher, os::unix::ffi::OsStrExt, path::Path, rc::Rc};

use memchr::memrchr_iter;
use pgstrace_ebpf::rules::file_class::{FileClass as SharedClass, STANDARD_ERROR};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    model::calls::FileClass,
    pg::sql::decode,
    source::{
        classify::{class_of_path, file_class},
        strace::{
            parse::{
                kinds::{Action, Kind},
                timestamps::Timestamp,
            },
            syntax::{arguments, arguments::Descriptor},
        },
    },
};

const LONGEST_PATH: usize = 4096;
/// Far above `max_files_per_process`. A log that lacks its `close` calls could go on for ever.
const MOST_DESCRIPTORS: usize = 1 << 16;

/// The same for one file in every process. 0 if the path is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId(u64);

pub struct File {
    pub class: Cell<FileClass>,
    /// Relative to the data directory, if the file is inside it.
    pub path: Option<String>,
    pub id: FileId,
    /// It is open with `O_DSYNC`, so that each write is a sync too.
    pub is_synced: bool,
    /// When it was found in `/proc`, if it was.
    pub looked_up_ns: Option<u64>,
    /// The `<...>` that `strace -y` printed after the descriptor.
    label: Box<[u8]>,
}

impl File {
    pub fn of_class(class: FileClass) -> Self {
        Self {
            class: class.into(),
            path: None,
            id: FileId::default(),
            is_synced: false,
            looked_up_ns: None,
            label: Box::default(),
        }
    }

    /// `path` is a path, the target of a link in `/proc/PID/fd`, or a socket's label under `-yy`.
    pub fn at(path: &[u8], is_synced: bool) -> Self {
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        if !path.starts_with(b"/") && path.contains(&b':') {
            let is_socket = [&b"socket"[..], b"TCP", b"UDP", b"UNIX"]
                .iter()
                .any(|prefix| path.starts_with(prefix));
            return Self::of_class(if is_socket {
                FileClass::Socket
            } else {
                FileClass::Other
            });
        }
        let class = file_class(class_of_path(Path::new(OsStr::from_bytes(path))));
        let directories: [&[u8]; 4] = [b"/base/", b"/global/", b"/pg_wal/", b"/pg_tblspc/"];
        let start = memrchr_iter(b'/', path)
            .find(|&at| directories.iter().any(|name| path[at..].starts_with(name)));
        let path = &path[start.map_or(0, |slash| slash + 1)..];
        Self {
            path: Some(decode(path)),
            id: FileId(FxBuildHasher.hash_one(path)),
            is_synced,
            ..Self::of_class(class.unwrap_or(FileClass::Other))
        }
    }

    /// The class as the shared rules take it. An unknown file counts as `OTHER`.
    pub fn shared_class(&self) -> SharedClass {
        match self.class.get() {
            FileClass::Relation => SharedClass::RELATION,
            FileClass::Wal if self.is_synced => SharedClass::SYNCED_WAL,
            FileClass::Wal => SharedClass::WAL,
            FileClass::Temp => SharedClass::TEMP,
            FileClass::Slru => SharedClass::SLRU,
            FileClass::Socket => SharedClass::SOCKET,
            FileClass::Log => SharedClass::LOG,
            FileClass::Other | FileClass::Unknown => SharedClass::OTHER,
        }
    }

    fn labelled(label: &[u8], is_synced: bool) -> Self {
        let (mut path, mut rest) = (Vec::with_capacity(label.len()), label);
        while let Some(after_quote) = arguments::unescape(rest, LONGEST_PATH, &mut path) {
            path.push(b'"');
            rest = after_quote;
        }
        Self {
            label: label.into(),
            ..Self::at(&path, is_synced)
        }
    }
}

#[derive(Default)]
pub struct Descriptors(FxHashMap<u32, Rc<File>>);

impl Descriptors {
    pub fn set(&mut self, number: u32, file: File) -> Rc<File> {
        if self.0.len() >= MOST_DESCRIPTORS {
            self.0.clear();
        }
        let file = Rc::new(file);
        self.0.insert(number, file.clone());
        file
    }

    pub fn close(&mut self, number: u32, when: Option<Timestamp>) {
        // strace runs ahead of us. A look-up in /proc made after this close found whichever file
        // reused the number.
        if let (Some(file), Some(when)) = (self.0.remove(&number), when)
            && file.looked_up_ns > Some(when.ns)
        {
            file.class.set(FileClass::Unknown);
        }
    }

    /// `after_result` is the text after the returned descriptor, where `-y` puts its label.
    pub fn open(
        &mut self,
        number: u32,
        arguments: &[u8],
        after_result: &[u8],
        scratch: &mut Vec<u8>,
    ) -> Rc<File> {
        let flags = arguments
            .rsplit(|&byte| byte == b'"')
            .next()
            .unwrap_or_default();
        let is_synced = flags.windows(4).any(|flag| flag == b"SYNC");
        let file = match arguments::label(after_result) {
            Some((label, _)) => File::labelled(label, is_synced),
            None if arguments::string(arguments, LONGEST_PATH, scratch).is_some() => {
                File::at(scratch, is_synced)
            }
            None => File::of_class(FileClass::Unknown),
        };
        self.set(number, file)
    }

    /// `look_up` is called for a descriptor that was opened before the trace.
    pub fn get(
        &mut self,
        descriptor: &Descriptor<'_>,
        look_up: impl FnOnce() -> Option<File>,
    ) -> Rc<File> {
        let file = match (self.0.get(&descriptor.number), descriptor.label) {
            (Some(known), _) if known.class.get() == FileClass::Log => return known.clone(),
            _ if descriptor.number == STANDARD_ERROR.unsigned_abs() => {
                File::of_class(FileClass::Log)
            }
            (Some(known), label) if label.is_none_or(|label| *label == *known.label) => {
                return known.clone();
            }
            (_, Some(label)) => File::labelled(label, false),
            (_, None) => look_up().unwrap_or_else(|| File::of_class(FileClass::Unknown)),
        };
        self.set(descriptor.number, file)
    }
}

/// The class of file that a call implies. `arguments` are those after the descriptor.
pub fn class_by_behaviour(
    kind: &Kind,
    arguments: &[u8],
    scratch: &mut Vec<u8>,
) -> Option<FileClass> {
    let name = kind.syscall.0.as_str();
    let is = |place, value: &[u8]| arguments::from_end(arguments, place) == Some(value);
    match kind.action {
        Action::Receive | Action::Send | Action::Accept => Some(FileClass::Socket),
        Action::Poll | Action::EnterIoUring => Some(FileClass::Other),
        // The server makes each of these calls on only one class of file.
        Action::Sync if name == "fdatasync" => Some(FileClass::Wal),
        Action::Advise if arguments.ends_with(b"WILLNEED") => Some(FileClass::Relation),
        Action::Seek if is(1, b"0") && is(0, b"SEEK_END") => Some(FileClass::Relation),
        Action::Read | Action::Write => {
            arguments::string(arguments, 20, scratch)?;
            class_by_contents(scratch, name == "read" && is(0, b"1024"))
        }
        _ if name == "epoll_ctl" => Some(FileClass::Other),
        _ => {
            matches!(name, "getsockname" | "getsockopt" | "setsockopt").then_some(FileClass::Socket)
        }
    }
}

fn class_by_contents(start: &[u8], may_be_signalfd: bool) -> Option<FileClass> {
    match start {
        // A data page's header holds its layout version, 4, and its size, 8 kB.
        _ if start.get(18..20) == Some(&[4, 0x20]) => Some(FileClass::Relation),
        // A WAL page starts with a magic number, flags and a timeline id.
        [_, 0xd0 | 0xd1, 0..=0x0f, 0, _, _, 0, 0, ..] => Some(FileClass::Wal),
        // SIGURG.
        [23, 0, 0, 0, ..] if may_be_signalfd => Some(FileClass::Other),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use pgstrace_ebpf::rules::path;

    use super::*;
    use crate::model::record::Clock;

    #[test]
    fn a_path_found_after_its_descriptor_was_closed_is_not_shown() {
        let (mut descriptors, mut file) = (Descriptors::default(), File::at(b"/tmp/secret", false));
        file.looked_up_ns = Some(2);
        let file = descriptors.set(3, file);
        let closed = Timestamp {
            ns: 1,
            clock: Clock::Unix,
            is_precise: true,
        };
        descriptors.close(3, Some(closed));
        assert_eq!(file.class.get(), FileClass::Unknown);
        assert!(!path::may_show(file.shared_class(), false, false));
    }
}
