//! A filesystem on a loop device of the test's own.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{Background, Server, succeed, wait_until};

/// With a journal, and without lazy initialisation, whose writes would be counted.
const EXT4: [&str; 4] = [
    "mkfs.ext4",
    "-q",
    "-b4096",
    "-Elazy_itable_init=0,lazy_journal_init=0",
];

/// Declare it before the server that uses it, so that it is dropped after.
pub struct Volume {
    directory: TempDir,
    /// Such as `loop3`.
    pub name: String,
    read_ahead_kb: String,
    /// What serves a slow volume's image.
    nbdfuse: Option<Background>,
}

impl Volume {
    /// The image is on tmpfs, so that the machine's disk adds no noise.
    pub fn new(mkfs: &[&str]) -> Self {
        Self::with_delays(mkfs, &[])
    }

    /// An ext4 volume whose reads or writes take longer, by nbdkit's delays such as `rdelay=1ms`.
    pub fn slow(delays: &[&str]) -> Self {
        Self::with_delays(&EXT4, delays)
    }

    fn with_delays(mkfs: &[&str], delays: &[&str]) -> Self {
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
        let nbdfuse = (!delays.is_empty()).then(|| {
            let mut nbdfuse = Command::new("nbdfuse");
            nbdfuse
                .current_dir(path)
                .args(["-P", "ready", "image", "--command", "nbdkit", "-s"]);
            nbdfuse
                .args(["--filter=delay", "memory", "512M"])
                .args(delays);
            let child = Background(nbdfuse.spawn().unwrap());
            wait_until("nbdfuse is ready", || path.join("ready").exists());
            child
        });
        let device = succeed(
            Command::new("losetup")
                .args(["-f", "--show"])
                .args(nbdfuse.as_ref().map(|_| "--direct-io=on"))
                .arg(path.join("image")),
        );
        let device = device.trim();
        let mut volume = Self {
            name: device.trim_start_matches("/dev/").into(),
            directory,
            read_ahead_kb: String::new(),
            nbdfuse,
        };
        volume.read_ahead_kb = volume.attribute("queue/read_ahead_kb");
        succeed(Command::new(mkfs[0]).args(&mkfs[1..]).arg(device));
        succeed(Command::new("mount").arg(device).arg(volume.path()));
        fs::set_permissions(volume.path(), fs::Permissions::from_mode(0o777)).unwrap();
        volume
    }

    pub fn ext4() -> Self {
        Self::new(&EXT4)
    }

    pub fn path(&self) -> PathBuf {
        self.directory.path().join("mount")
    }

    /// A directory on tmpfs, which has no block device.
    pub fn memory_path(&self) -> &Path {
        self.directory.path()
    }

    pub(super) fn attribute(&self, name: &str) -> String {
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
