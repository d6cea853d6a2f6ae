//! `cargo xtask`: set-up, builds and checks. Each task installs what it needs and can be repeated.

mod bench;
mod dist;
mod fuzz;
mod kernel;
mod layouts;
mod postgres;
mod probes;
mod system;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::Parser;
use xshell::{Shell, cmd};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Trace a cold bitmap scan on a throwaway cluster under each io_method
    Demo,
    /// Run every test, including those that plain `cargo test` leaves out
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Stage incidents, and print the first finding of each and the effect of its advice
    Incidents {
        /// Only those whose names contain one of these
        names: Vec<String>,
    },
    /// Run rustfmt, clippy and `cargo check` on all code, the probes included
    Lint,
    /// Measure speed and memory, on a machine that does nothing else
    Bench(bench::Arguments),
    /// Build a tarball and a Debian package
    Dist(dist::Arguments),
    /// Fuzz the log parser, the SQL normaliser and the capture reader
    Fuzz {
        /// For each target
        #[arg(long, default_value_t = 300)]
        seconds: u32,
        /// log, sql or capture [default: all]
        targets: Vec<String>,
    },
    /// Rebuild the committed BPF object
    BuildEbpf {
        /// Change nothing, and fail if the committed object is stale
        #[arg(long)]
        check: bool,
    },
    /// Regenerate the offset, role and wait event table of an installation's major version
    Layouts {
        /// The directory that `pg_config --bindir` prints
        #[arg(required = true)]
        bindirs: Vec<PathBuf>,
        /// Change nothing, and fail if a committed table differs
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    let Err(error) = run(Task::parse()) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("xtask: {error:#}");
    ExitCode::FAILURE
}

fn run(task: Task) -> Result<()> {
    let shell = Shell::new()?;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
    shell.change_dir(root.context("xtask is not in a workspace")?);
    match task {
        Task::Demo => demo(&shell),
        Task::Test { arguments } => test(&shell, &arguments),
        Task::Incidents { names } => incidents(&shell, names),
        Task::Bench(arguments) => bench::run(&shell, &arguments),
        Task::Fuzz { seconds, targets } => fuzz::run(&shell, seconds, &targets),
        Task::Dist(arguments) => dist::build(&shell, &arguments),
        Task::Lint => lint(&shell),
        Task::BuildEbpf { check: false } => probes::rebuild(&shell),
        Task::BuildEbpf { check: true } => probes::check_is_current(&shell),
        Task::Layouts {
            bindirs,
            check: false,
        } => bindirs
            .iter()
            .try_for_each(|bindir| layouts::write(&shell, bindir)),
        Task::Layouts {
            bindirs,
            check: true,
        } => bindirs
            .iter()
            .try_for_each(|bindir| layouts::check(&shell, bindir)),
    }
}

fn demo(shell: &Shell) -> Result<()> {
    let bindir = postgres::best_available(shell)?.bindir;
    let as_root = system::cargo_runs_as_root();
    cmd!(
        shell,
        "cargo run {as_root...} --locked --release --package pgstrace"
    )
    .args(["--", "demo", "worker", "--bindir"])
    .arg(bindir)
    .run()?;
    Ok(())
}

fn test(shell: &Shell, arguments: &[String]) -> Result<()> {
    // The tests use strace, run under sudo, drive a terminal in tmux, and make a certificate.
    system::install_packages(shell, &["strace", "procps", "sudo", "tmux", "openssl"])?;
    // They also put the WAL on a loop device, under each of three filesystems.
    system::install_packages(shell, &["mount", "e2fsprogs", "xfsprogs", "btrfs-progs"])?;
    // They put a pooler before a server, grant capabilities, and install and read the package.
    system::install_packages(
        shell,
        &["pgbouncer", "libcap2-bin", "dpkg-dev", "man-db", "systemd"],
    )?;
    // They trace a program that is built on musl.
    system::install_packages(shell, &["musl-tools"])?;
    // They open the HTML report, and have metrics scraped.
    system::install_packages(shell, &["chromium", "prometheus"])?;
    // They send statements through two drivers. Java runs its client from the source.
    let drivers = [
        "python3-psycopg",
        "libpostgresql-jdbc-java",
        "default-jdk-headless",
    ];
    system::install_packages(shell, &drivers)?;
    let bindir = postgres::for_tests(shell)?.bindir;
    postgres::install_every_version(shell)?;
    kernel::install_for_guest(shell)?;
    let as_root = system::cargo_runs_as_root();
    cmd!(
        shell,
        "cargo test {as_root...} --locked --workspace --exclude pgstrace-fuzz"
    )
    .args(["--features", "pgstrace/live-tests"])
    .args(arguments)
    .env(postgres::TEST_BINDIR, bindir)
    .env("PGSTRACE_TEST_XTASK", std::env::current_exe()?)
    .run()?;
    Ok(())
}

fn incidents(shell: &Shell, names: Vec<String>) -> Result<()> {
    // Some of them need a slow disk.
    system::install_packages(shell, &["nbdkit", "libnbd-bin", "fuse3"])?;
    // An unoptimised pgstrace would take CPU time from the server.
    let arguments = ["--release", "--test", "incidents", "--", "--table"].map(String::from);
    test(shell, &[&arguments[..], &names].concat())
}

fn lint(shell: &Shell) -> Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo check --locked --workspace").run()?;
    let features = "pgstrace-fuzz/targets,pgstrace/benchmark,pgstrace/live-tests";
    cmd!(
        shell,
        "cargo clippy --locked --workspace --all-targets --features {features} -- -D warnings"
    )
    .run()?;
    probes::lint(shell)
}
