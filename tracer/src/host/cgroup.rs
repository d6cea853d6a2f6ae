//! The I/O limits of a process's cgroup, in either version of the interface.

use std::{
    fs,
    path::{Path, PathBuf},
};

use procfs::process::{MountInfo, Process};

use super::process::HostPid;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct IopsLimits {
    pub read: Option<u64>,
    pub write: Option<u64>,
}

/// The lowest limits on any of `devices`, which are given as `MAJOR:MINOR`.
pub fn iops_limits(pid: HostPid, devices: &[String]) -> IopsLimits {
    let mut files = Vec::new();
    if let Some((_, group)) = directory(pid, Some("blkio")) {
        let file = |name: &str| group.join(format!("blkio.throttle.{name}_iops_device"));
        files.push([(file("read"), ""), (file("write"), "")]);
    } else if let Some((top, group)) = directory(pid, None) {
        // In version 2, unlike version 1, the limits of a group's ancestors apply too.
        for group in group.ancestors().take_while(|path| path.starts_with(&top)) {
            files.push(["riops=", "wiops="].map(|key| (group.join("io.max"), key)));
        }
    }
    let lowest = |index: usize| {
        let limits = files.iter().filter_map(|pair| {
            let (path, key) = &pair[index];
            lowest_in(&fs::read_to_string(path).ok()?, devices, key)
        });
        limits.min()
    };
    IopsLimits {
        read: lowest(0),
        write: lowest(1),
    }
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

fn lowest_in(file: &str, devices: &[String], key: &str) -> Option<u64> {
    let limits = file.lines().filter_map(|line| {
        let (device, values) = line.split_once(' ')?;
        let value = values
            .split(' ')
            .find_map(|field| field.strip_prefix(key))?;
        let limit = value.parse().ok()?;
        devices
            .iter()
            .any(|number| number == device)
            .then_some(limit)
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::lowest_in;

    #[test]
    fn reads_both_versions_and_only_the_right_device() {
        let devices = ["7:1".to_owned()];
        assert_eq!(lowest_in("7:0 5\n7:1 100\n", &devices, ""), Some(100));
        let unified = "7:10 rbps=max wbps=max riops=5 wiops=5\n\
                       7:1 rbps=9 wbps=max riops=max wiops=120\n";
        assert_eq!(lowest_in(unified, &devices, "wiops="), Some(120));
        assert_eq!(lowest_in(unified, &devices, "riops="), None);
    }
}
