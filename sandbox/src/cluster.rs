//! A cluster that exists until it is dropped.

use std::{
    fs::{self, File},
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    fcntl::{PosixFadviseAdvice, posix_fadvise},
    sys::{prctl, signal},
    unistd::{Pid, chown},
};
use tempfile::TempDir;

use crate::Installation;

/// `/tmp` is often in memory, where no read is ever cold.
const PARENT: &str = "/var/tmp";
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// A throwaway cluster. Its server listens only on a Unix socket in a private directory.
pub struct Cluster {
    installation: Installation,
    postmaster: Option<Child>,
    home: TempDir,
    preloaded: Option<PathBuf>,
}

impl Cluster {
    pub fn create(installation: &Installation) -> Result<Self> {
        let cluster = Self::without_data(installation)?;
        let mut initdb = installation.command("initdb");
        initdb.args(["--no-sync", "--auth=trust", "--username=postgres"]);
        initdb.args(["--encoding=UTF8", "--locale=C", "--pgdata"]);
        run(initdb.arg(cluster.data_directory()))?;
        Ok(cluster)
    }

    /// Makes only the home directory. The caller supplies the data directory.
    pub fn without_data(installation: &Installation) -> Result<Self> {
        let home = tempfile::Builder::new()
            .prefix("pgstrace-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(PARENT)
            .with_context(|| format!("cannot make a directory in {PARENT}"))?;
        let owner = installation.owner();
        chown(home.path(), Some(owner.uid), Some(owner.gid))?;
        Ok(Self {
            installation: installation.clone(),
            postmaster: None,
            home,
            preloaded: None,
        })
    }

    pub fn installation(&self) -> &Installation {
        &self.installation
    }

    /// The directory that holds the socket, the log and the data directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn data_directory(&self) -> PathBuf {
        self.home().join("data")
    }

    pub fn postmaster_pid(&self) -> Option<u32> {
        self.postmaster.as_ref().map(Child::id)
    }

    /// Gives the server a library in `LD_PRELOAD`, from its next start.
    pub fn preload(&mut self, library: PathBuf) {
        self.preloaded = Some(library);
    }

    /// Starts or restarts the server, with settings such as `"io_method=sync"`.
    pub fn start(&mut self, settings: &[&str]) -> Result<()> {
        self.stop()?;
        let log_path = self.home().join("log");
        let log = File::create(&log_path)?;
        let mut postgres = self.installation.command("postgres");
        postgres.arg("-D").arg(self.data_directory());
        postgres.arg("-k").arg(self.home()).args(["-h", ""]);
        postgres.args(settings.iter().flat_map(|setting| ["-c", setting]));
        postgres.envs(self.preloaded.iter().map(|library| ("LD_PRELOAD", library)));
        // In its own process group the server does not get Ctrl-C, so only this code stops it.
        postgres.process_group(0);
        postgres.stdout(log.try_clone()?).stderr(log);
        // SAFETY: the closure only makes a syscall, which is allowed between fork and exec.
        unsafe { postgres.pre_exec(|| Ok(prctl::set_pdeathsig(signal::SIGQUIT)?)) };
        self.postmaster = Some(postgres.spawn().context("cannot run postgres")?);

        let deadline = Instant::now() + START_TIMEOUT;
        while !self.is_ready() {
            let postmaster = self.postmaster.as_mut();
            let running = postmaster.is_some_and(|child| matches!(child.try_wait(), Ok(None)));
            if !running || Instant::now() > deadline {
                let log = fs::read_to_string(&log_path).unwrap_or_default();
                bail!("PostgreSQL did not start: {}", log.trim());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Restarts the server with none of its tables in shared buffers or the page cache.
    pub fn start_cold(&mut self, settings: &[&str]) -> Result<()> {
        self.stop()?;
        for database in fs::read_dir(self.data_directory().join("base"))? {
            for entry in fs::read_dir(database?.path())? {
                let entry = entry?;
                // Small files are catalogs, and syncing them all takes long.
                if entry.metadata()?.len() >= 1 << 20 {
                    let file = File::open(entry.path())?;
                    file.sync_data()?;
                    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
                }
            }
        }
        self.start(settings)
    }

    fn is_ready(&self) -> bool {
        let lock = fs::read_to_string(self.data_directory().join("postmaster.pid"));
        lock.is_ok_and(|lock| {
            lock.lines()
                .last()
                .is_some_and(|line| line.trim() == "ready")
        })
    }

    pub fn stop(&mut self) -> Result<()> {
        self.end(signal::SIGINT)
    }

    fn end(&mut self, how: signal::Signal) -> Result<()> {
        if let Some(mut postmaster) = self.postmaster.take()
            && postmaster.try_wait()?.is_none()
        {
            signal::kill(Pid::from_raw(postmaster.id().try_into()?), how)?;
            postmaster.wait()?;
        }
        if let Some(pid) = self.restarted_postmaster() {
            signal::kill(Pid::from_raw(pid.try_into()?), how)?;
            while self.runs_here(pid) {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        Ok(())
    }

    /// One that something else started, as an experiment does.
    pub fn restarted_postmaster(&self) -> Option<u32> {
        let lock = fs::read_to_string(self.data_directory().join("postmaster.pid")).ok()?;
        let pid = lock.lines().next()?.parse().ok()?;
        self.runs_here(pid).then_some(pid)
    }

    /// False for a process that has exited, and for a pid from another namespace.
    fn runs_here(&self, pid: u32) -> bool {
        let identity = |path: PathBuf| {
            fs::metadata(path)
                .ok()
                .map(|found| (found.dev(), found.ino()))
        };
        identity(format!("/proc/{pid}/cwd").into())
            .is_some_and(|its| Some(its) == identity(self.data_directory()))
    }

    /// A client program, such as `pgbench`, pointed at this cluster.
    pub fn client(&self, program: &str) -> Command {
        let mut command = self.installation.command(program);
        command.env("PGHOST", self.home()).env("PGUSER", "postgres");
        command
    }

    /// A psql command that sends each statement separately and prints bare values.
    pub fn psql(&self, statements: &[&str]) -> Command {
        let mut psql = self.client("psql");
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1"]);
        psql.args(statements.iter().flat_map(|statement| ["-c", statement]));
        psql
    }

    pub fn sql(&self, statements: &[&str]) -> Result<String> {
        run(&mut self.psql(statements))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // An immediate shutdown is enough, because the files are about to be deleted.
        let _ = self.end(signal::SIGQUIT);
    }
}

fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program}: {}", errors.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
