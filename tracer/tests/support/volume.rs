//! A filesystem on a loop device of the test's own, and a cgroup that caps it.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{Server, succeed};

/// Declare it before the server that uses it, so that it is dropped after.
pub struct Volume {
    directory: TempDir,
    /// Such as `loop3`.
    pub name: String,
    read_ahead_kb: String,
}

impl Volume {
    /// The image is on tmpfs, so that the machine's disk adds no noise.
    pub fn new(mkfs: &[&str]) -> Self {
        let directory = TempDir::with_prefix_in("pgstrace-", "/var/tmp").unwrap();
        let path = directory.path();
        succeed(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "mode=755", "tmpfs"])
                .arg(path),
        );
        fs::File::create(path.join("image"))
            .unwrap()
            .set_len(512 << 20)
            .unwrap();
        fs::create_dir(path.join("mount")).unwrap();
        let device = succeed(
            Command::new("losetup")
                .args(["-f", "--show"])
                .arg(path.join("image")),
        );
        let device = device.trim();
        let mut volume = Self {
            name: device.trim_start_matches("/dev/").into(),
            directory,
            read_ahead_kb: String::new(),
        };
        volume.read_ahead_kb = volume.attribute("queue/read_ahead_kb");
        succeed(Command::new(mkfs[0]).args(&mkfs[1..]).arg(device));
        succeed(Command::new("mount").arg(device).arg(volume.path()));
        fs::set_permissions(volume.path(), fs::Permissions::from_mode(0o777)).unwrap();
        volume
    }

    /// With a journal, and without lazy initialisation, whose writes would be counted.
    pub fn ext4() -> Self {
        Self::new(&[
            "mkfs.ext4",
            "-q",
            "-b4096",
            "-Elazy_itable_init=0,lazy_journal_init=0",
        ])
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join("mount")
    }

    /// A directory on tmpfs, which has no block device.
    pub fn memory_path(&self) -> &Path {
        self.directory.path()
    }

    fn attribute(&self, name: &str) -> String {
        let text = fs::read_to_string(format!("/sys/block/{}/{name}", self.name));
        text.unwrap().trim().into()
    }

    pub fn set_read_ahead_kb(&self, size: &str) {
        fs::write(
            format!("/sys/block/{}/queue/read_ahead_kb", self.name),
            size,
        )
        .unwrap();
    }

    /// A column of the device's `stat` file, numbered from 0.
    pub fn stat(&self, column: usize) -> f64 {
        let stat = self.attribute("stat");
        stat.split_whitespace()
            .nth(column)
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Stops the server, and moves one of its directories to `parent`.
    pub fn relocate(server: &mut Server, name: &str, parent: &Path) {
        server.stop().unwrap();
        let (old, new) = (server.data_directory().join(name), parent.join(name));
        succeed(Command::new("mv").arg(&old).arg(&new));
        symlink(&new, old).unwrap();
        succeed(Command::new("sync").arg("-f").arg(new));
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        self.set_read_ahead_kb(&self.read_ahead_kb);
        let _ = Command::new("umount").arg(self.path()).status();
        let _ = Command::new("losetup")
            .args(["-d", &format!("/dev/{}", self.name)])
            .status();
        let _ = Command::new("umount")
            .arg("-l")
            .arg(self.directory.path())
            .status();
    }
}

/// A cgroup, v1 or v2, that limits IOPS. Declare it before the server, to be dropped after.
pub struct IopsCap {
    group: PathBuf,
    is_unified: bool,
    device: String,
}

impl IopsCap {
    pub fn on(volume: &Volume) -> Self {
        let old = Path::new("/sys/fs/cgroup/blkio");
        let is_unified = !old.exists();
        let root = if is_unified {
            old.parent().unwrap()
        } else {
            old
        };
        let group = root.join(format!("pgstrace-test-{}", std::process::id()));
        fs::create_dir(&group).unwrap();
        let has_io = !is_unified || group.join("io.max").exists();
        let cap = Self {
            group,
            is_unified,
            device: volume.attribute("dev"),
        };
        assert!(has_io, "write +io to /sys/fs/cgroup/cgroup.subtree_control");
        cap
    }

    pub fn admit(&self, server: &Server) {
        let postmaster = server.postmaster_pid().unwrap();
        fs::write(self.group.join("cgroup.procs"), postmaster.to_string()).unwrap();
        let children = format!("/proc/{postmaster}/task/{postmaster}/children");
        for pid in fs::read_to_string(children).unwrap().split_whitespace() {
            // It may have exited.
            let _ = fs::write(self.group.join("cgroup.procs"), pid);
        }
    }

    /// `operation` is `read` or `write`.
    pub fn limit(&self, operation: &str, iops: u32) {
        let device = &self.device;
        let (file, line) = match self.is_unified {
            true => (
                "io.max".into(),
                format!("{device} {}iops={iops}", &operation[..1]),
            ),
            false => (
                format!("blkio.throttle.{operation}_iops_device"),
                format!("{device} {iops}"),
            ),
        };
        fs::write(self.group.join(file), line).unwrap();
    }

    /// The writes to the device, by the cgroup's own counter.
    pub fn writes(&self) -> f64 {
        let (file, key) = match self.is_unified {
            true => ("io.stat", "wios="),
            false => ("blkio.throttle.io_serviced", "Write "),
        };
        let text = fs::read_to_string(self.group.join(file)).unwrap();
        let mut lines = text
            .lines()
            .filter(|line| line.split(' ').next() == Some(&self.device));
        let found = lines.find_map(|line| line.split_once(key)?.1.split(' ').next());
        found.map_or(0.0, |count| count.parse().unwrap())
    }
}

impl Drop for IopsCap {
    fn drop(&mut self) {
        // The last of a server's processes leave it a moment after the postmaster.
        for _ in 0..500 {
            if fs::remove_dir(&self.group).is_ok() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}
