//! The kernel's table of the tasks that the probes follow.

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData, Stack},
};
use pgstrace_ebpf::abi::task::{Task, TaskNumber};

use super::probes::{Plain, take};

pub struct Tasks {
    entries: Array<MapData, Plain<Task>>,
    /// By thread id.
    numbers: HashMap<MapData, u32, u32>,
    free: Stack<MapData, u32>,
}

impl Tasks {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let mut tasks = Self {
            entries: take(ebpf, "TASKS")?,
            numbers: take(ebpf, "NUMBERS")?,
            free: take(ebpf, "FREE_NUMBERS")?,
        };
        for number in (0..tasks.entries.len()).rev() {
            tasks.free.push(number, 0)?;
        }
        Ok(tasks)
    }

    /// Returns false if the probes already follow the task, having seen its fork.
    pub fn follow(&mut self, tid: u32, mut task: Task) -> Result<bool> {
        const BPF_NOEXIST: u64 = 1;
        const FULL: &str = "the server has more threads than can be traced";
        let number = self.free.pop(0).context(FULL)?;
        task.number = TaskNumber(number);
        self.entries.set(number, Plain(task), 0)?;
        let Err(error) = self.numbers.insert(tid, number, BPF_NOEXIST) else {
            return Ok(true);
        };
        self.free.push(number, 0)?;
        match error {
            aya::maps::MapError::SyscallError(failed)
                if failed.io_error.kind() == std::io::ErrorKind::AlreadyExists =>
            {
                Ok(false)
            }
            error => Err(error).context(FULL),
        }
    }

    /// Its entry is not used again, since a probe may still be writing to it.
    pub fn unfollow(&mut self, tid: u32) {
        // It fails only if the exit probe got there first.
        let _ = self.numbers.remove(&tid);
    }

    pub fn get(&self, tid: u32) -> Option<Task> {
        let number = self.numbers.get(&tid, 0).ok()?;
        self.entries.get(&number, 0).ok().map(|task| task.0)
    }

    pub fn all(&self) -> Result<Vec<Task>> {
        let numbers = self.numbers.iter();
        (numbers.map(|entry| Ok(self.entries.get(&entry?.1, 0)?.0))).collect()
    }
}
