//! Times `import` on long logs, made by repeating recorded ones with their times moving on.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use xshell::Shell;

const SAMPLES: &str = "tracer/tests/fixtures/strace";
const FORMS: [(&str, &str); 4] = [
    ("worker-bitmap.y.log", "io workers, -f -ttt -T -y"),
    (
        "commit-simple-c1.yy-s256.log",
        "connections and commits, -f -tt -T -yy -s 256",
    ),
    (
        "commit-prepared-c4.f-T-tt.log",
        "connections and commits, -f -tt -T",
    ),
    (
        "sync-bitmap-eic0.plain-stderr.log",
        "one backend, no options",
    ),
];
const SIZES_MB: [u64; 2] = [100, 1000];
const RUNS: usize = 3;

/// The mean gap between the lines of a busy server under strace.
const STEP_US: u64 = 20;

pub fn run(shell: &Shell, program: &Path) -> Result<()> {
    let directory = tempfile::tempdir_in(crate::system::target_directory(shell))?;
    let log = directory.path().join("log");
    println!(
        "{:<48} {:>7} {:>6} {:>10}",
        "import, on one core", "size", "MB/s", "peak RSS"
    );
    let mut samples = vec![(record(shell)?, "pgbench, -f -ttt -T -y -s 8192")];
    for (sample, form) in FORMS {
        samples.push((shell.read_file(Path::new(SAMPLES).join(sample))?, form));
    }
    for (text, form) in samples {
        for size_mb in SIZES_MB {
            let bytes = write_log(&repeatable(&text), size_mb * 1_000_000, &log)?;
            let runs: Vec<_> = (0..RUNS)
                .map(|_| import(program, &log))
                .collect::<Result<_>>()?;
            let speed = bytes as f64
                / 1e6
                / super::median(runs.iter().map(|&(seconds, _)| seconds).collect());
            let memory = super::median(runs.iter().map(|&(_, peak_mb)| peak_mb).collect());
            println!("{form:<48} {size_mb:>4} MB {speed:>6.0} {memory:>7.1} MB");
        }
    }
    Ok(())
}

/// A few seconds of pgbench's default script, whose statements differ in their literals.
fn record(shell: &Shell) -> Result<String> {
    let cluster = super::pgbench_cluster(shell)?;
    let (log, postmaster) = (
        cluster.home().join("pg.log"),
        cluster.postmaster_pid().context("no server")?,
    );
    let mut strace = Command::new("timeout");
    strace.args([
        "4",
        "strace",
        "-qf",
        "-ttt",
        "-T",
        "-y",
        "-s8192",
        &format!("-p{postmaster}"),
        "-o",
    ]);
    let mut strace = strace.arg(&log).spawn()?;
    std::thread::sleep(Duration::from_millis(500));
    super::output(
        cluster
            .client("pgbench")
            .args(["-n", "-c4", "-T2", "postgres"]),
    )?;
    strace.wait()?;
    Ok(std::fs::read_to_string(log)?)
}

/// Without the calls that never return, which the next repetition would show as damage.
fn repeatable(text: &str) -> Vec<&str> {
    let mut seen = HashSet::new();
    let lines = text.lines().rev().filter(|line| {
        let is_last = seen.insert(line.split(' ').next());
        !(line.contains("tached") || is_last && line.ends_with("...>"))
    });
    let mut lines: Vec<_> = lines.collect();
    lines.reverse();
    lines
}

fn write_log(lines: &[&str], size: u64, path: &Path) -> Result<u64> {
    let mut out = BufWriter::new(File::create(path)?);
    let mut written = 0;
    for (line, now_us) in lines.iter().cycle().zip((0u64..).step_by(STEP_US as usize)) {
        let (seconds, micros) = (now_us / 1_000_000, now_us % 1_000_000);
        let stamp = line
            .split_whitespace()
            .nth(1)
            .filter(|_| line.starts_with(char::is_numeric));
        let line = match stamp {
            Some(old) if old.contains(':') => {
                let new = format!(
                    "{:02}:{:02}:{:02}.{micros:06}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60
                );
                line.replacen(old, &new, 1)
            }
            Some(old) => line.replacen(old, &format!("{}.{micros:06}", 1_800_000_000 + seconds), 1),
            None => (*line).to_owned(),
        };
        writeln!(out, "{line}")?;
        written += line.len() as u64 + 1;
        if written >= size {
            break;
        }
    }
    // The log's writeback must not compete with the timed runs.
    out.into_inner()?.sync_all()?;
    Ok(written)
}

/// Returns the seconds that it took, and its peak memory in MB.
fn import(program: &Path, log: &Path) -> Result<(f64, f64)> {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0"]).arg(program).arg("import");
    command
        .arg(log)
        .arg("-o")
        .arg(log.with_extension("pgstrace"));
    let (time, peak_bytes) = super::time_report(&command)?;
    Ok((time.as_secs_f64(), peak_bytes as f64 / 1e6))
}
