//! The guest's root filesystem: this build of the program, two servers, and their clusters.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::support::{PGSTRACE, Server, of_major, succeed};

/// Busybox's own `setpriv` cannot change the user.
const TOOLS: [&str; 4] = [
    "/bin/busybox",
    "/usr/bin/setpriv",
    "/sbin/dmsetup",
    "/sbin/mke2fs",
];
const SERVER_PROGRAMS: [&str; 5] = ["postgres", "pg_ctl", "pg_resetwal", "psql", "pgbench"];

/// `debians` has what came from Debian's packages of the kernel and of mdadm.
pub fn make(image: &Path, debians: &Path) {
    let root = Root(TempDir::new_in("/var/tmp").unwrap());
    for directory in ["/dev", "/etc", "/proc", "/run", "/sys", "/tmp"] {
        fs::create_dir(root.place(directory)).unwrap();
    }
    fs::write(root.place("/init"), include_str!("init.sh")).unwrap();
    root.add_program(PGSTRACE.as_ref(), "/bin/pgstrace".as_ref());
    for tool in TOOLS {
        root.add_program(tool.as_ref(), tool.as_ref());
    }

    root.add_program(&debians.join("mdadm"), "/sbin/mdadm".as_ref());
    for module in fs::read_dir(debians.join("modules")).unwrap().flatten() {
        root.add_file(
            &module.path(),
            &Path::new("/modules").join(module.file_name()),
        );
    }

    let mut current = Server::with_tables(&["a"]);
    current.run(&["create table events (n int)"]);
    let mut old = Server::on_with_tables(&of_major(13), &["a"]);
    let user = current.installation().owner();
    let owner = format!("owner:x:{}:{}::/:/bin/sh\n", user.uid, user.gid);
    fs::write(root.place("/etc/passwd"), owner).unwrap();
    root.add_installation(&current.installation().bindir, "/current");
    root.add_installation(&old.installation().bindir, "/old");
    // Whatever the umask, the guest's users must be able to read it.
    succeed(
        Command::new("chmod")
            .args(["-R", "a+rX"])
            .arg(root.place("/")),
    );
    root.add_cluster(&mut current, "/current/data");
    root.add_cluster(&mut old, "/old/data");

    let mut mkfs = Command::new("mkfs.ext4");
    // Lazy initialisation would add the filesystem's own writes to the disk's counters.
    mkfs.args(["-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0"]);
    succeed(mkfs.arg("-d").arg(root.place("/")).arg(image).arg("1G"));
}

/// The directory that becomes the guest's `/`.
struct Root(TempDir);

impl Root {
    /// The host's path for one of the guest's. Creates its parent directory.
    fn place(&self, path: impl AsRef<Path>) -> PathBuf {
        let place = self.0.path().join(path.as_ref().strip_prefix("/").unwrap());
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    fn add_file(&self, from: &Path, to: &Path) {
        let place = self.place(to);
        if !place.exists() {
            fs::copy(from, place).unwrap_or_else(|error| panic!("{from:?}: {error}"));
        }
    }

    fn add_program(&self, from: &Path, to: &Path) {
        self.add_file(from, to);
        // ldd fails on a static program, which needs no libraries.
        let listing = Command::new("ldd").arg(from).output().unwrap().stdout;
        let listing = String::from_utf8(listing).unwrap();
        for library in listing
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
        {
            self.add_file(library.as_ref(), library.as_ref());
        }
    }

    /// PostgreSQL finds its files relative to its binary, so the guest has it at the same path.
    /// `home/bin` is a link to that path.
    fn add_installation(&self, bindir: &Path, home: &str) {
        for program in SERVER_PROGRAMS.map(|name| bindir.join(name)) {
            self.add_program(&program, &program);
        }
        let ask = |what: &str| {
            let answer = succeed(Command::new(bindir.join("pg_config")).arg(what));
            PathBuf::from(answer.trim())
        };
        fs::create_dir_all(self.place(ask("--pkglibdir"))).unwrap();
        let zones = ask("--sharedir").join("timezonesets/Default");
        self.add_file(&zones, &zones);
        std::os::unix::fs::symlink(bindir, self.place(format!("{home}/bin"))).unwrap();
    }

    fn add_cluster(&self, server: &mut Server, path: &str) {
        server.stop().unwrap();
        let mut copy = Command::new("cp");
        succeed(
            copy.arg("-a")
                .arg(server.data_directory())
                .arg(self.place(path)),
        );
        // initdb's choices name this machine's time zone, which the guest lacks.
        let settings = self.place(format!("{path}/postgresql.conf"));
        fs::write(settings, SETTINGS).unwrap();
    }
}

/// A quiet server, on which a range of `k` is a plain bitmap scan.
const SETTINGS: &str = "
listen_addresses = ''
unix_socket_directories = '/tmp'
max_connections = 10
shared_buffers = 64MB
autovacuum = off
max_logical_replication_workers = 0
bgwriter_lru_maxpages = 0
checkpoint_timeout = 1h
wal_writer_delay = 10s
max_parallel_workers_per_gather = 0
jit = off
enable_seqscan = off
enable_indexscan = off
";
