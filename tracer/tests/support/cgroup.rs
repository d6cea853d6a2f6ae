//! Cgroups of the test's own, v1 or v2. Declare one before its server, to be dropped after.

use std::{
    fs,
    ops::Deref,
    path::{Path, PathBuf},
};

use super::{Server, Volume};

pub struct Cgroup {
    path: PathBuf,
    is_unified: bool,
}

impl Cgroup {
    fn new(v1_controller: &str, v2_controller: &str) -> Self {
        let top = Path::new("/sys/fs/cgroup");
        let is_unified = !top.join(v1_controller).exists();
        let root = if is_unified {
            top.into()
        } else {
            top.join(v1_controller)
        };
        let path = root.join(format!("pgstrace-test-{}", std::process::id()));
        fs::create_dir(&path).unwrap();
        let group = Self { path, is_unified };
        assert!(
            !is_unified || group.path.join(format!("{v2_controller}.max")).exists(),
            "write +{v2_controller} to /sys/fs/cgroup/cgroup.subtree_control"
        );
        group
    }

    pub fn admit(&self, server: &Server) {
        let postmaster = server.postmaster_pid().unwrap();
        self.write("cgroup.procs", postmaster.to_string());
        let children = format!("/proc/{postmaster}/task/{postmaster}/children");
        for pid in fs::read_to_string(children).unwrap().split_whitespace() {
            // It may have exited.
            let _ = fs::write(self.path.join("cgroup.procs"), pid);
        }
    }

    fn write(&self, file: &str, text: String) {
        fs::write(self.path.join(file), text).unwrap();
    }

    /// The number after `key`, in the first line of a file that has it and starts with `start`.
    fn number(&self, file: &str, start: &str, key: &str) -> Option<f64> {
        let text = fs::read_to_string(self.path.join(file)).unwrap();
        let mut lines = text.lines().filter(|line| line.starts_with(start));
        lines.find_map(|line| line.split_once(key)?.1.split(' ').next()?.parse().ok())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The last of a server's processes leave it a moment after the postmaster.
        for _ in 0..500 {
            if fs::remove_dir(&self.path).is_ok() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

/// Limits the I/O on one volume.
pub struct IoCap {
    group: Cgroup,
    device: String,
}

impl Deref for IoCap {
    type Target = Cgroup;

    fn deref(&self) -> &Cgroup {
        &self.group
    }
}

impl IoCap {
    pub fn on(volume: &Volume) -> Self {
        Self {
            group: Cgroup::new("blkio", "io"),
            device: volume.attribute("dev"),
        }
    }

    /// `operation` is `read` or `write`.
    pub fn limit(&self, operation: &str, iops: u32) {
        self.limit_in("iops", operation, iops.into());
    }

    /// `unit` is `iops` or `bps`.
    pub fn limit_in(&self, unit: &str, operation: &str, limit: u64) {
        let device = &self.device;
        match self.is_unified {
            true => self.write(
                "io.max",
                format!("{device} {}{unit}={limit}", &operation[..1]),
            ),
            false => self.write(
                &format!("blkio.throttle.{operation}_{unit}_device"),
                format!("{device} {limit}"),
            ),
        }
    }

    /// The writes to the device, by the cgroup's own counter.
    pub fn writes(&self) -> f64 {
        let (file, key) = match self.is_unified {
            true => ("io.stat", "wios="),
            false => ("blkio.throttle.io_serviced", "Write "),
        };
        self.number(file, &format!("{} ", self.device), key)
            .unwrap_or(0.0)
    }
}

pub struct CpuCap(pub Cgroup);

impl CpuCap {
    pub fn of(percent: u32) -> Self {
        let cap = Self(Cgroup::new("cpu", "cpu"));
        cap.limit(percent);
        cap
    }

    /// Of one CPU.
    pub fn limit(&self, percent: u32) {
        match self.0.is_unified {
            true => self
                .0
                .write("cpu.max", format!("{} 100000", percent * 1000)),
            false => self
                .0
                .write("cpu.cfs_quota_us", (percent * 1000).to_string()),
        }
    }

    pub fn throttled_ns(&self) -> f64 {
        let of = |key| self.0.number("cpu.stat", key, " ");
        of("throttled_time")
            .or(of("throttled_usec").map(|us| us * 1e3))
            .unwrap()
    }
}
