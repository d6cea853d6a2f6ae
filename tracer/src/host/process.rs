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

    pub fn children(self) -> Vec<Self> {
        let children = all().filter(|stat| stat.ppid == self.0);
        children.map(|stat| Self(stat.pid)).collect()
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
        // `task` has two links plus one per thread, so three means that there is nothing to list.
        if fs::metadata(self.path("task")).is_ok_and(|tasks| tasks.nlink() == 3) {
            return Vec::new();
        }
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

    /// The pid in the process's own PID namespace, which is what `getpid` returns to it.
    pub fn in_own_namespace(self) -> Option<u32> {
        // This runs for every connection at the start, and procfs would parse all sixty lines.
        let status = fs::read(self.path("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        match status.lines().find_map(|line| line.strip_prefix("NSpid:")) {
            Some(ids) => ids.split_whitespace().last()?.parse().ok(),
            None => self.0.try_into().ok(),
        }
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
