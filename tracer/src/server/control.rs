//! Restarts a server with settings added to its command line, and puts it back as it was.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::FileTypeExt},
    },
    path::{Path, PathBuf},
    process::Child,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{SIGINT, kill},
    unistd::{Pid, Uid, User},
};

use super::discovery::{self, Cluster};
use crate::host::{
    launch::{self, Launch},
    process::{Handle, HostPid},
};

const POLL_EVERY: Duration = Duration::from_millis(10);

/// For a variant. The server as it was gets as long as it needs.
const TIME_TO_START: Duration = Duration::from_secs(300);
const LOG_LINES: usize = 6;

/// The variables that the server cannot do without, for the command that starts it by hand.
const NEEDED_VARIABLES: [&str; 4] = ["PGPORT", "LD_LIBRARY_PATH", "LD_PRELOAD", "LC_ALL"];

pub struct Control {
    launch: Launch,
    directory: PathBuf,
    /// Its standard output and error. Holding them also keeps a pipe's reader from ending.
    outputs: [File; 2],
    /// The postmaster, if this process started it.
    child: Option<Child>,
    is_changed: bool,
}

impl Control {
    pub fn of(cluster: &Cluster) -> Result<Self> {
        let pid = cluster.postmaster;
        ensure!(
            Uid::effective().is_root() || pid.uid() == Some(Uid::effective()),
            "only root or its owner can restart it; use sudo"
        );
        let mut launch = Launch::of(pid)?;
        let directory = cluster.data_directory.clone();
        make_absolute(&mut launch.arguments, &mut launch.environment, &directory)?;
        // With logging_collector the postmaster writes to a pipe, and the logger has the originals.
        let is_logger = |child: &HostPid| {
            (child.title()).is_some_and(|title| title.trim_end().ends_with(": logger"))
        };
        let writer = pid.children().find(is_logger).unwrap_or(pid);
        let [out, errors] = [1, 2].map(|descriptor| {
            launch::copy_output(writer, descriptor).context("cannot take over its log")
        });
        Ok(Self {
            launch,
            directory,
            outputs: [out?, errors?],
            child: None,
            is_changed: false,
        })
    }

    /// Has the server's program check the settings without starting. Returns the value that `name`
    /// would have, as `pg_settings.reset_val` spells it.
    pub fn check(&self, name: &str, settings: &[String]) -> Result<String> {
        let mut postgres = self.launch.command(&["-C", name])?;
        let output = postgres
            .args(as_options(settings))
            .output()
            .context("cannot run postgres")?;
        ensure!(
            output.status.success(),
            "{}",
            reason_in(&String::from_utf8_lossy(&output.stderr))
        );
        Ok(String::from_utf8_lossy(&output.stdout)
            .trim_end_matches('\n')
            .into())
    }

    /// Each setting is `NAME=VALUE`. If the server will not start with them, it stays down.
    pub fn restart(&mut self, settings: &[String]) -> Result<()> {
        let mut postgres = self.launch.command(&[])?;
        postgres.args(as_options(settings));
        postgres
            .stdout(self.outputs[0].try_clone()?)
            .stderr(self.outputs[1].try_clone()?);
        self.is_changed = true;
        self.stop()?;
        let log_start = self.outputs[1].metadata()?.len();
        let child = self
            .child
            .insert(postgres.spawn().context("cannot run postgres")?);
        let (own_pid, began) = (child.id().to_string(), Instant::now());
        loop {
            let lock = discovery::read_small_file(&self.directory.join("postmaster.pid"));
            let lines = Vec::from_iter(lock.iter().flat_map(|lock| lock.lines()).map(str::trim));
            if lines.first() == Some(&own_pid.as_str())
                && matches!(lines.get(7), Some(&("ready" | "standby")))
            {
                return Ok(());
            }
            if child.try_wait()?.is_some() {
                match self.log_since(log_start).filter(|log| !log.is_empty()) {
                    Some(log) => bail!("{log}"),
                    None => bail!("the server's log says why"),
                }
            }
            ensure!(
                settings.is_empty() || began.elapsed() < TIME_TO_START,
                "it is still starting after five minutes"
            );
            sleep(POLL_EVERY);
        }
    }

    /// Returns whether there was anything to put back.
    pub fn restore(&mut self) -> Result<bool> {
        if !self.is_changed {
            return Ok(false);
        }
        let restarted = self.restart(&[]);
        self.is_changed = false;
        restarted.map(|()| true)
    }

    /// A fast shutdown. It has no time limit, as giving up would leave the server half stopped.
    fn stop(&mut self) -> Result<()> {
        let running = discovery::running_unlogged().find(|cluster| {
            cluster.data_directory == self.directory && cluster.has_same_path_here()
        });
        if let Some(Cluster { postmaster, .. }) = running
            && let Some(process) = Handle::of(postmaster)
        {
            kill(Pid::from_raw(postmaster.0), SIGINT).context("cannot stop the server")?;
            while process.is_running() {
                sleep(POLL_EVERY);
            }
        }
        if let Some(mut child) = self.child.take() {
            child.try_wait()?;
        }
        Ok(())
    }

    fn log_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.outputs[1].as_raw_fd()).into()
    }

    fn log_since(&self, start: u64) -> Option<String> {
        self.outputs[1]
            .metadata()
            .ok()
            .filter(fs::Metadata::is_file)?;
        let (mut log, mut text) = (File::open(self.log_path()).ok()?, Vec::new());
        log.seek(SeekFrom::Start(start)).ok()?;
        log.take(1 << 16).read_to_end(&mut text).ok()?;
        Some(reason_in(&String::from_utf8_lossy(&text)))
    }

    /// A shell command that restarts the server as it first was, whether it is up or down.
    pub fn command_to_restore(&self) -> String {
        let quote = |word: &OsStr| {
            shlex::try_quote(&word.to_string_lossy())
                .unwrap_or_default()
                .into_owned()
        };
        let Launch {
            program,
            arguments,
            environment,
            uid,
            ..
        } = &self.launch;
        let user = User::from_uid(*uid).ok().flatten();
        let user = user.map_or_else(|| format!("#{uid}"), |user| user.name);
        let sudo = format!("sudo -u {} ", quote(user.as_ref()));
        let sudo = if Uid::effective().is_root() {
            sudo.as_str()
        } else {
            ""
        };
        let is_needed = |(name, _): &&(OsString, OsString)| {
            NEEDED_VARIABLES.iter().any(|needed| name == needed)
        };
        let variables: String = (environment.iter().filter(is_needed))
            .map(|(name, value)| format!("{}={} ", name.display(), quote(value)))
            .collect();
        let env = if variables.is_empty() { "" } else { "env " };
        let pg_ctl = format!(
            "{} -D {}",
            quote(program.with_file_name("pg_ctl").as_ref()),
            quote(self.directory.as_ref())
        );
        let is_lasting =
            |found: fs::Metadata| found.is_file() || found.file_type().is_char_device();
        let log = fs::read_link(self.log_path()).ok();
        let log =
            log.filter(|log| !log.starts_with("/dev/pts") && log.metadata().is_ok_and(is_lasting));
        let log = log.map_or(String::new(), |log| format!(" -l {}", quote(log.as_ref())));
        // The configuration need not be in the data directory.
        let has_directory = arguments
            .iter()
            .any(|word| word.as_bytes().starts_with(b"-D"));
        let configured = environment
            .iter()
            .find(|(name, _)| name == "PGDATA" && !has_directory);
        let configured = configured.map(|(_, path)| format!("-D {}", quote(path)));
        let options = configured
            .into_iter()
            .chain(arguments.iter().map(|word| quote(word)));
        let options = Vec::from_iter(options).join(" ");
        // Not `pg_ctl restart`, which would take the variant's options from postmaster.opts.
        format!(
            "{sudo}{pg_ctl} stop; {sudo}{env}{variables}{pg_ctl}{log} -o {} start",
            quote(options.as_ref())
        )
    }
}

impl Drop for Control {
    /// Only a panic gets here with the server changed.
    fn drop(&mut self) {
        let _ = self.restore();
    }
}

fn as_options(settings: &[String]) -> impl Iterator<Item = &str> {
    settings.iter().flat_map(|setting| ["-c", setting])
}

/// The last lines of a log, from its first fatal error if it has one.
fn reason_in(log: &str) -> String {
    let lines = Vec::from_iter(log.lines());
    let fatal = lines.iter().position(|line| line.contains("FATAL:"));
    let start = fatal.unwrap_or(lines.len().saturating_sub(LOG_LINES));
    let shown = lines[start..]
        .iter()
        .take(LOG_LINES)
        .filter(|line| fatal.is_none() || !line.contains("LOG:"));
    let message = |line: &&str| {
        let text = ["FATAL:", "DETAIL:", "HINT:"]
            .iter()
            .find_map(|level| line.split_once(level));
        text.map_or(*line, |(_, text)| text)
            .trim()
            .trim_end_matches('.')
            .to_owned()
    };
    Vec::from_iter(shown.map(message)).join(". ")
}

/// The directory in which the server was started is not known, so no path may depend on it.
fn make_absolute(
    arguments: &mut [OsString],
    environment: &mut [(OsString, OsString)],
    directory: &Path,
) -> Result<()> {
    let mut paths = Vec::new();
    let mut follows_flag = false;
    for argument in arguments {
        let text = argument.to_string_lossy().into_owned();
        let named = text
            .trim_start_matches("-c")
            .trim_start_matches('-')
            .replace('-', "_");
        if let Some((name, path)) = named.split_once('=') {
            ensure!(
                !["config_file", "hba_file", "ident_file", "data_directory"].contains(&name)
                    || path.starts_with('/'),
                "it was started with a relative {name}; start it with an absolute path"
            );
        }
        match (
            std::mem::replace(&mut follows_flag, text == "-D"),
            text.strip_prefix("-D"),
        ) {
            (true, _) => paths.push(("", argument)),
            (false, Some(path)) if !path.is_empty() => paths.push(("-D", argument)),
            _ => {}
        }
    }
    if paths.is_empty() {
        let variables = environment.iter_mut().filter(|(name, _)| name == "PGDATA");
        paths.extend(variables.map(|(_, value)| ("", value)));
    }
    for (flag, word) in paths {
        if !word.as_bytes()[flag.len()..].starts_with(b"/") {
            ensure!(
                directory.join("postgresql.conf").exists(),
                "it was started with a relative path to its configuration; start it with an absolute one"
            );
            *word = OsString::from_iter([flag.as_ref(), directory.as_os_str()]);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_data_directory_becomes_absolute_and_a_relative_file_is_refused() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("postgresql.conf"), "").unwrap();
        let absolute = |line: &str| {
            let mut words = Vec::from_iter(line.split(' ').map(OsString::from));
            make_absolute(&mut words, &mut [], home.path()).ok()?;
            let line = words.join(" ".as_ref()).into_string().unwrap();
            Some(line.replace(home.path().to_str().unwrap(), "HOME"))
        };
        assert_eq!(absolute("-D data -k .").unwrap(), "-D HOME -k .");
        assert_eq!(absolute("-Ddata").unwrap(), "-DHOME");
        let debians = "-D /var/db -c config_file=/etc/pg.conf";
        assert_eq!(absolute(debians).unwrap(), debians);
        assert_eq!(absolute("-D /var/db --config-file=pg.conf"), None);
        assert_eq!(absolute("-D /var/db -c config_file=pg.conf"), None);
    }

    #[test]
    fn the_reason_is_the_fatal_error_and_its_hint() {
        let log = "t [1] LOG:  starting\nt [1] FATAL:  no memory\nt [1] HINT:  Ask for less.\nt [1] LOG:  down\n";
        assert_eq!(reason_in(log), "no memory. Ask for less");
    }
}
