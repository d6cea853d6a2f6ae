//! What user space adds about the CPUs: the server's quota, and tasks' counters at the edges of a
//! trace.

use pgstrace_ebpf::rules::scheduling::Scheduling;
use procfs::{FromRead, process::Schedstat};

use crate::{
    host::{
        cgroup::CpuQuota,
        process::{BriefStatus, HostPid},
    },
    model::record::Cpus,
};

pub fn counters(pid: HostPid) -> Option<Scheduling> {
    counters_with(pid, pid.brief_status()?)
}

pub fn counters_with(pid: HostPid, status: BriefStatus) -> Option<Scheduling> {
    let times = Schedstat::from_read(&pid.read("schedstat")?[..]).ok()?;
    Some(Scheduling {
        arrived_ns: 0,
        cpu_ns: times.sum_exec_runtime,
        run_queue_ns: times.run_delay,
        sleeps: status.voluntary_switches,
    })
}

pub struct CpuLimits {
    pub cpus: Cpus,
    quota: Option<CpuQuota>,
    throttled_ns: Option<u64>,
}

impl CpuLimits {
    pub fn of(postmaster: HostPid) -> Self {
        let quota = CpuQuota::of(postmaster);
        let status = postmaster.process().and_then(|process| process.status());
        let ranges = status.ok().and_then(|status| status.cpus_allowed_list);
        let size = |(first, last): (u32, u32)| u64::from(last - first) + 1;
        Self {
            cpus: Cpus {
                count: ranges.map(|ranges| ranges.into_iter().map(size).sum()),
                quota: quota.as_ref().map(|quota| quota.cpus),
            },
            throttled_ns: quota.as_ref().and_then(CpuQuota::throttled_ns),
            quota,
        }
    }

    /// Since the previous call. `None` without a quota.
    pub fn new_throttled_ns(&mut self) -> Option<u64> {
        let now_ns = self.quota.as_ref()?.throttled_ns()?;
        now_ns.checked_sub(self.throttled_ns.replace(now_ns)?)
    }
}
