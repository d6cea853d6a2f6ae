//! The I/O and CPU limits of a process's cgroup, in either version of the interface.

use std::{
    fs,
    path::{Path, PathBuf},
};

use procfs::process::{MountInfo, Process};

use super::process::HostPid;
use crate::model::storage::{Direction, IoUnit};

/// A file with a line for each device, and what precedes the wanted number in such a line.
struct Field(PathBuf, &'static str);

impl Field {
    fn of(&self, device: &str) -> Option<u64> {
        number_in(&fs::read_to_string(&self.0).ok()?, device, self.1)
    }
}

pub struct IoLimit {
    pub per_second: u64,
    /// Those that have this limit, each for itself, as `MAJOR:MINOR`.
    pub devices: Vec<String>,
    counter: Field,
}

impl IoLimit {
    /// What on `device` has counted against the limit.
    pub fn charged(&self, device: &str) -> Option<u64> {
        let file = fs::read_to_string(&self.counter.0).ok()?;
        // A device may have no figures until its first operation.
        Some(number_in(&file, device, self.counter.1).unwrap_or(0))
    }
}

/// The lowest limit on any of `devices`, which are given as `MAJOR:MINOR`.
pub fn lowest_io_limit(
    pid: HostPid,
    devices: &[String],
    direction: Direction,
    unit: IoUnit,
) -> Option<IoLimit> {
    let limits = limits_and_counters(pid, direction, unit).into_iter();
    let limits = limits.filter_map(|(limit, counter)| {
        let per_second = devices.iter().filter_map(|device| limit.of(device)).min()?;
        let limited = devices
            .iter()
            .filter(|device| limit.of(device) == Some(per_second));
        Some(IoLimit {
            per_second,
            devices: limited.cloned().collect(),
            counter,
        })
    });
    limits.min_by_key(|limit| limit.per_second)
}

/// For each group whose limits apply to the process.
fn limits_and_counters(pid: HostPid, direction: Direction, unit: IoUnit) -> Vec<(Field, Field)> {
    let (v1_file, v1_counter, v2_limit, v2_counter) = match (direction, unit) {
        (Direction::Read, IoUnit::Operations) => ("read_iops_device", "Read ", "riops=", "rios="),
        (Direction::Write, IoUnit::Operations) => {
            ("write_iops_device", "Write ", "wiops=", "wios=")
        }
        (Direction::Read, IoUnit::Bytes) => ("read_bps_device", "Read ", "rbps=", "rbytes="),
        (Direction::Write, IoUnit::Bytes) => ("write_bps_device", "Write ", "wbps=", "wbytes="),
    };
    let v1_counters = match unit {
        IoUnit::Operations => "io_serviced",
        IoUnit::Bytes => "io_service_bytes",
    };
    if let Some((_, group)) = directory(pid, Some("blkio")) {
        let field = |name: &str, key| Field(group.join(format!("blkio.throttle.{name}")), key);
        return vec![(field(v1_file, ""), field(v1_counters, v1_counter))];
    }
    let Some((top, group)) = directory(pid, None) else {
        return Vec::new();
    };
    // In version 2, unlike version 1, the limits of a group's ancestors apply too.
    let groups = group.ancestors().take_while(|path| path.starts_with(&top));
    let fields = |group: &Path| {
        let field = |name: &str, key| Field(group.join(name), key);
        (field("io.max", v2_limit), field("io.stat", v2_counter))
    };
    groups.map(fields).collect()
}

/// The lowest CPU quota among a process's cgroup and that group's ancestors.
pub struct CpuQuota {
    pub cpus: f64,
    statistics: PathBuf,
}

impl CpuQuota {
    pub fn of(pid: HostPid) -> Option<Self> {
        let (top, group) = directory(pid, Some("cpu")).or_else(|| directory(pid, None))?;
        let groups = group.ancestors().take_while(|path| path.starts_with(&top));
        let quotas = groups.filter_map(|group| {
            let read = |name: &str| fs::read_to_string(group.join(name)).ok();
            let both = read("cpu.max")
                .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
            Some(Self {
                cpus: cpus_in(&both)?,
                statistics: group.join("cpu.stat"),
            })
        });
        quotas.min_by(|one, other| one.cpus.total_cmp(&other.cpus))
    }

    pub fn throttled_ns(&self) -> Option<u64> {
        throttled_ns_in(&fs::read_to_string(&self.statistics).ok()?)
    }
}

/// From a quota and its period. Without a limit the quota is `max` or -1.
fn cpus_in(text: &str) -> Option<f64> {
    let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}

fn throttled_ns_in(statistics: &str) -> Option<u64> {
    statistics
        .lines()
        .find_map(|line| match line.split_once(' ')? {
            ("throttled_time", ns) => ns.parse().ok(),
            ("throttled_usec", us) => us.parse::<u64>().ok()?.checked_mul(1000),
            _ => None,
        })
}

/// The `cgroup.procs` of each group that the process is in and this one is not.
pub fn lists_to_join(pid: HostPid) -> Vec<PathBuf> {
    let own = HostPid(std::process::id().cast_signed());
    let controllers = ["blkio", "cpu", "cpuset", "memory", "pids", "hugetlb"].map(Some);
    let lists = controllers
        .into_iter()
        .chain([None])
        .filter_map(|controller| {
            let its = directory(pid, controller)
                .filter(|its| Some(its) != directory(own, controller).as_ref());
            Some(its?.1.join("cgroup.procs"))
        });
    lists.collect()
}

/// A hierarchy's mount point, and the directory of the process's group. No controller means version
/// 2.
fn directory(pid: HostPid, controller: Option<&str>) -> Option<(PathBuf, PathBuf)> {
    let groups = pid.process().ok()?.cgroups().ok()?;
    let group = groups.into_iter().find(|group| match controller {
        Some(name) => group
            .controllers
            .iter()
            .any(|controller| controller == name),
        None => group.hierarchy == 0,
    })?;
    let holds_it = |mount: &MountInfo| match controller {
        Some(name) => mount.fs_type == "cgroup" && mount.super_options.contains_key(name),
        None => mount.fs_type == "cgroup2",
    };
    let mounts = Process::myself().ok()?.mountinfo().ok()?;
    mounts.into_iter().filter(holds_it).find_map(|mount| {
        let below = Path::new(&group.pathname).strip_prefix(&mount.root).ok()?;
        Some((mount.mount_point.clone(), mount.mount_point.join(below)))
    })
}

fn number_in(file: &str, device: &str, key: &str) -> Option<u64> {
    file.lines().find_map(|line| {
        let (_, values) = line.split_once(' ').filter(|line| line.0 == device)?;
        values.split_once(key)?.1.split(' ').next()?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_cpu_quota_in_both_versions() {
        let quotas = [
            "10000 100000\n",
            "250000\n100000\n",
            "max 100000\n",
            "-1\n100000\n",
        ];
        assert_eq!(quotas.map(cpus_in), [Some(0.1), Some(2.5), None, None]);
        let statistics = [
            "nr_throttled 3\nthrottled_time 7000\n",
            "throttled_usec 7\n",
        ];
        assert_eq!(statistics.map(throttled_ns_in), [Some(7000); 2]);
    }

    #[test]
    fn reads_both_versions_and_only_the_right_device() {
        let read = |file, key| number_in(file, "7:1", key);
        assert_eq!(read("7:0 5\n7:1 100\n", ""), Some(100));
        let serviced = "7:1 Read 3\n7:1 Write 41\n7:1 Total 44\nTotal 44\n";
        assert_eq!(read(serviced, "Write "), Some(41));
        let unified = "7:10 rbps=max wbps=max riops=5 wiops=5\n\
                       7:1 rbps=9 wbps=max riops=max wiops=120\n";
        assert_eq!(read(unified, "wiops="), Some(120));
        assert_eq!(read(unified, "riops="), None);
    }
}
