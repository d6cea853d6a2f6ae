//! Processes, as `/proc` shows them.

use std::{
    fmt, fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::{
    sys::resource::{Resource, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
    unistd::{Uid, User},
};
use procfs::process::{Process, Stat, Status};

const LONGEST_TITLE: u64 = 1024;

/// A process or thread id in pgstrace's own PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPid(pub i32);

impl fmt::Display for HostPid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The syscall that a process is asleep in.
#[derive(Clone, Copy, Debug)]
pub struct BlockedCall {
    pub number: u16,
    pub first_argument: u64,
}

/// A PID namespace, as the kernel numbers it.
#[derive(Clone, Copy, Debug)]
pub struct Namespace {
    pub device: u64,
    pub inode: u64,
}

/// The lines of `/proc/PID/status` that are needed of every connection when a trace starts. procfs
/// would parse all sixty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BriefStatus {
    pub parent: HostPid,
    /// The pid in the process's own PID namespace, which is what `getpid` returns to it.
    pub own_pid: u32,
    pub threads: u32,
    pub voluntary_switches: u64,
}

impl BriefStatus {
    fn parse(text: &[u8]) -> Option<Self> {
        // The process's name comes first, and cannot hold a line break.
        let last_word = |name: &[u8]| {
            let rest = &text[memchr::memmem::find(text, name)?..][name.len()..];
            let line = str::from_utf8(&rest[..memchr::memchr(b'\n', rest)?]).ok()?;
            line.split_whitespace().next_back()
        };
        Some(Self {
            parent: HostPid(last_word(b"\nPPid:")?.parse().ok()?),
            own_pid: (last_word(b"\nNSpid:").or_else(|| last_word(b"\nPid:"))?)
                .parse()
                .ok()?,
            threads: last_word(b"\nThreads:")?.parse().ok()?,
            voluntary_switches: last_word(b"\nvoluntary_ctxt_switches:")?.parse().ok()?,
        })
    }
}

/// An open `/proc/PID`. It keeps referring to the same process even if the pid is reused.
pub struct Handle(Process);

impl Handle {
    pub fn of(pid: HostPid) -> Option<Self> {
        pid.process().ok().map(Self)
    }

    pub fn is_running(&self) -> bool {
        self.0.stat().is_ok_and(|stat| !has_exited(&stat))
    }
}

fn has_exited(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X')
}

pub fn own_status() -> procfs::ProcResult<Status> {
    Process::myself()?.status()
}

/// Every process that can be seen.
pub fn all() -> impl Iterator<Item = Stat> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    processes.filter_map(|process| process.ok()?.stat().ok())
}

impl HostPid {
    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{self}/{name}").into()
    }

    pub fn process(self) -> procfs::ProcResult<Process> {
        Process::new(self.0)
    }

    /// `None` once the process has exited, even while it is a zombie.
    pub fn stat(self) -> Option<Stat> {
        let stat = self.process().ok()?.stat().ok()?;
        (!has_exited(&stat)).then_some(stat)
    }

    /// In the order of their pids. It reads `/proc` only as far as the caller iterates.
    pub fn children(self) -> impl Iterator<Item = Self> {
        self.children_with_status().map(|(child, _)| child)
    }

    /// The same, each with a status that has just been read.
    pub fn children_with_status(self) -> impl Iterator<Item = (Self, BriefStatus)> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self));
        pids.filter_map(|pid| Some((pid, pid.brief_status()?)))
            .filter(move |(_, status)| status.parent == self)
    }

    pub fn with_descendants(self) -> Vec<Self> {
        let mut others: Vec<_> = all().collect();
        let mut family = vec![self];
        while let Some(at) = others
            .iter()
            .position(|stat| family.contains(&Self(stat.ppid)))
        {
            family.push(Self(others.swap_remove(at).pid));
        }
        family
    }

    /// The threads besides the main one, without io_uring's kernel threads, which make no syscalls.
    pub fn extra_threads(self) -> Vec<Self> {
        let tasks = self.process().and_then(|process| process.tasks());
        let tasks = tasks.into_iter().flatten().flatten();
        tasks
            .filter(|task| task.tid != self.0)
            .filter(|task| task.stat().is_ok_and(|stat| !stat.comm.starts_with("iou-")))
            .map(|task| Self(task.tid))
            .collect()
    }

    /// The process title that `ps` shows: `argv[0]`.
    pub fn title(self) -> Option<String> {
        let mut line = Vec::new();
        let file = fs::File::open(self.path("cmdline")).ok()?;
        file.take(LONGEST_TITLE).read_to_end(&mut line).ok()?;
        let title = line
            .split(|&byte| byte == 0)
            .next()
            .filter(|title| !title.is_empty());
        Some(String::from_utf8_lossy(title?).into())
    }

    pub fn age(self) -> Option<Duration> {
        let born = self.stat()?.starttime as f64 / procfs::ticks_per_second() as f64;
        let now = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
        now.checked_sub(Duration::from_secs_f64(born))
    }

    pub fn tracer(self) -> Option<Self> {
        let tracer = self.process().ok()?.status().ok()?.tracerpid;
        (tracer != 0).then_some(Self(tracer))
    }

    pub fn uid(self) -> Option<Uid> {
        Some(self.process().ok()?.status().ok()?.euid.into())
    }

    pub fn owner(self) -> Option<User> {
        User::from_uid(self.uid()?).ok()?
    }

    pub fn brief_status(self) -> Option<BriefStatus> {
        BriefStatus::parse(&self.read("status")?)
    }

    /// A file in `/proc` has no size, so `fs::read` would take several more calls.
    pub fn read(self, name: &str) -> Option<Vec<u8>> {
        let mut text = Vec::with_capacity(4096);
        let file = fs::File::open(self.path(name)).ok()?;
        file.take(u64::MAX).read_to_end(&mut text).ok()?;
        Some(text)
    }

    pub fn in_own_namespace(self) -> Option<u32> {
        self.brief_status().map(|status| status.own_pid)
    }

    pub fn namespace(self) -> io::Result<Namespace> {
        let file = fs::metadata(self.path("ns/pid"))?;
        // The kernel's own encoding of a device differs from the one that stat returns.
        let (major, minor) = (nix::sys::stat::major, nix::sys::stat::minor);
        Ok(Namespace {
            device: major(file.dev()) << 20 | minor(file.dev()),
            inode: file.ino(),
        })
    }

    pub fn runs_same_program_as(self, other: Self) -> bool {
        same_file(&self.path("exe"), &other.path("exe"))
    }

    /// False if this process's executable cannot be examined.
    pub fn runs_another_program_than(self, other: Self) -> bool {
        self.path("exe").exists() && !self.runs_same_program_as(other)
    }

    pub fn blocked_call(self) -> Option<BlockedCall> {
        let line = fs::read_to_string(self.path("syscall")).ok()?;
        let mut fields = line.split_whitespace();
        Some(BlockedCall {
            number: fields.next()?.parse().ok()?,
            first_argument: u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok()?,
        })
    }
}

/// Raises the limit on open files to the hard limit. If that is too low, a later `open` fails.
pub fn allow_many_open_files() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

pub fn same_file(a: &Path, b: &Path) -> bool {
    FileIdentity::of(a).is_some_and(|a| Some(a) == FileIdentity::of(b))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
}

impl FileIdentity {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        let (device, inode) = (file.dev(), file.ino());
        Some(Self { device, inode })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_status_agrees_with_the_whole() {
        let pid = HostPid(std::process::id().cast_signed());
        let (brief, whole) = (pid.brief_status().unwrap(), own_status().unwrap());
        assert_eq!(
            (brief.parent.0, brief.own_pid),
            (whole.ppid, std::process::id())
        );
        assert!(Some(brief.voluntary_switches) <= whole.voluntary_ctxt_switches);
        assert!(
            brief
                .parent
                .children_with_status()
                .any(|child| child.0 == pid)
        );
    }

    #[test]
    fn the_innermost_pid_is_taken_and_a_name_is_no_field() {
        let text = b"Name:\t\xffPPid: 1\nPid:\t70\nPPid:\t60\nNSpid:\t70\t7\nThreads:\t2\n\
                     voluntary_ctxt_switches:\t5\nnonvoluntary_ctxt_switches:\t9\n";
        let expected = BriefStatus {
            parent: HostPid(60),
            own_pid: 7,
            threads: 2,
            voluntary_switches: 5,
        };
        assert_eq!(BriefStatus::parse(text), Some(expected));
    }
}
