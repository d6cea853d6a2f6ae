//! How a running process was started, so that it can be started in the same way again.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::{ffi::OsStringExt, process::CommandExt},
    },
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    libc,
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::{self, Gid, Pid, Uid},
};
use procfs::process::{Limit, LimitValue};

use super::{
    cgroup,
    process::{HostPid, same_file},
};

pub struct Launch {
    pub program: PathBuf,
    /// Without the program's own name.
    pub arguments: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub uid: Uid,
    name: OsString,
    gid: Gid,
    groups: Vec<Gid>,
    limits: Vec<(u32, libc::rlimit)>,
    cpus: CpuSet,
    nice: i32,
    oom_score_adj: String,
    /// The `cgroup.procs` of each group that it is in and this process is not.
    cgroups: Vec<PathBuf>,
}

impl Launch {
    pub fn of(pid: HostPid) -> Result<Self> {
        let process = pid.process()?;
        let (status, limits) = (process.status()?, process.limits()?);
        let program = process.exe()?;
        ensure!(
            same_file(&program, &pid.path("exe")),
            "its program has been replaced since it started, so it would come back as another"
        );
        let line = fs::read(pid.path("cmdline"))?;
        let words = line
            .strip_suffix(&[0])
            .unwrap_or(&line)
            .split(|&byte| byte == 0);
        let mut words = words.map(|word| OsString::from_vec(word.into()));
        let value = |value| match value {
            LimitValue::Unlimited => libc::RLIM_INFINITY,
            LimitValue::Value(value) => value,
        };
        let pair = |limit: Limit| libc::rlimit {
            rlim_cur: value(limit.soft_limit),
            rlim_max: value(limit.hard_limit),
        };
        let limits = [
            (libc::RLIMIT_NOFILE, limits.max_open_files),
            (libc::RLIMIT_STACK, limits.max_stack_size),
            (libc::RLIMIT_CORE, limits.max_core_file_size),
            (libc::RLIMIT_MEMLOCK, limits.max_locked_memory),
            (libc::RLIMIT_NPROC, limits.max_processes),
            (libc::RLIMIT_AS, limits.max_address_space),
            (libc::RLIMIT_DATA, limits.max_data_size),
            (libc::RLIMIT_FSIZE, limits.max_file_size),
        ];
        Ok(Self {
            name: words.next().context("it has no command line")?,
            arguments: words.collect(),
            environment: process.environ()?.into_iter().collect(),
            uid: status.euid.into(),
            gid: status.egid.into(),
            groups: status.groups.into_iter().map(Gid::from_raw).collect(),
            limits: limits
                .map(|(resource, limit)| (resource as _, pair(limit)))
                .into(),
            cpus: sched_getaffinity(Pid::from_raw(pid.0))?,
            nice: process.stat()?.nice as i32,
            oom_score_adj: fs::read_to_string(pid.path("oom_score_adj"))?,
            cgroups: cgroup::lists_to_join(pid),
            program,
        })
    }

    /// The program with its arguments, user and environment, in a session of its own so that it
    /// gets no Ctrl-C. It also has the original's cgroups, limits, CPUs and priority.
    pub fn command(&self, first_arguments: &[&str]) -> Result<Command> {
        let mut command = Command::new(&self.program);
        command
            .arg0(&self.name)
            .args(first_arguments)
            .args(&self.arguments);
        command.env_clear().envs(self.environment.iter().cloned());
        command.current_dir("/").stdin(Stdio::null());
        let open = |path: &PathBuf| {
            let file = File::options().write(true).open(path);
            file.with_context(|| format!("cannot join its cgroup through {}", path.display()))
        };
        let cgroups = self.cgroups.iter().map(open).collect::<Result<Vec<_>>>()?;
        let (limits, cpus, nice) = (self.limits.clone(), self.cpus, self.nice);
        let (uid, gid, groups) = (self.uid, self.gid, self.groups.clone());
        let oom_score_adj = self.oom_score_adj.clone();
        let become_it = move || {
            unistd::setsid()?;
            cgroups
                .iter()
                .try_for_each(|mut list| list.write_all(b"0"))?;
            // What this process may not raise stays as it is, which is no reason to stay down.
            let _ = sched_setaffinity(Pid::from_raw(0), &cpus);
            let flags = nix::fcntl::OFlag::O_WRONLY;
            let score = nix::fcntl::open(
                c"/proc/self/oom_score_adj",
                flags,
                nix::sys::stat::Mode::empty(),
            );
            let _ = score.and_then(|score| unistd::write(score, oom_score_adj.as_bytes()));
            // SAFETY: the only pointers are to `limits`, which outlives the calls.
            unsafe {
                for (resource, limit) in &limits {
                    libc::setrlimit(*resource as _, limit);
                }
                libc::setpriority(libc::PRIO_PROCESS, 0, nice);
            }
            super::privilege::clear_ambient_capabilities();
            if uid != Uid::effective() {
                unistd::setgroups(&groups)?;
                unistd::setgid(gid)?;
                unistd::setuid(uid)?;
            }
            Ok(())
        };
        // SAFETY: the closure only makes syscalls, which is allowed between fork and exec.
        unsafe { command.pre_exec(become_it) };
        Ok(command)
    }
}

/// A copy of one of a process's descriptors, which can do no more than the process itself could.
pub fn copy_output(pid: HostPid, descriptor: i32) -> io::Result<File> {
    let call = |number, first: i32, second: i32| {
        // SAFETY: both syscalls take only numbers, and return a new descriptor that nothing owns.
        unsafe {
            let new = Errno::result(libc::syscall(number, first, second, 0))?;
            io::Result::Ok(OwnedFd::from_raw_fd(new as i32))
        }
    };
    let copied = call(libc::SYS_pidfd_open, pid.0, 0)
        .and_then(|process| call(libc::SYS_pidfd_getfd, process.as_raw_fd(), descriptor));
    match copied {
        // Yama refuses it to the owner, who gains nothing by opening the file anew.
        Err(_) if pid.uid() == Some(Uid::effective()) => File::options()
            .append(true)
            .open(pid.path(&format!("fd/{descriptor}"))),
        copied => copied.map(File::from),
    }
}
