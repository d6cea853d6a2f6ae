//! Runs the cargo-fuzz targets, from seeds that are cut from the tests' fixtures.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::system;

const CARGO_FUZZ: &str = "0.13.2";
const TARGETS: [&str; 3] = ["log", "sql", "capture"];
const FIXTURES: &str = "tracer/tests/fixtures";

/// Short inputs run fast, and a few dozen lines hold a whole round trip.
const LINES_IN_A_SEED: usize = 24;

const STATEMENTS: [&str; 3] = [
    "0select 1.5e3, 'a''b', E'\\'', $x$ $ $x$, U&\"d\" /* /* c */ */ from t where k in (1, -2) -- c",
    "2set work_mem = '1MB'; insert into t values ($1, x'0f', array[1, 2], 'a'\n'b",
    "1do $$ begin perform 'a\\''; end $$",
];

pub fn run(shell: &Shell, seconds: u32, chosen: &[String]) -> Result<()> {
    let is_known = |name: &String| TARGETS.contains(&name.as_str());
    ensure!(
        chosen.iter().all(is_known),
        "the targets are {}",
        TARGETS.join(", ")
    );
    system::install_packages(shell, &["g++"])?;
    let root = system::tool_path(shell, &format!("cargo-fuzz-{CARGO_FUZZ}"))?;
    let program = root.join("bin/cargo-fuzz");
    if !program.exists() {
        cmd!(
            shell,
            "cargo install cargo-fuzz --version {CARGO_FUZZ} --locked --root {root}"
        )
        .run()?;
    }
    let work = system::target_directory(shell).join("fuzz");
    for target in TARGETS {
        if chosen.is_empty() || chosen.iter().any(|name| name == target) {
            let corpus = seed(shell, target, &work)?;
            let limit = format!("-max_total_time={seconds}");
            // The code that reads input is all safe, and a sanitiser would need a nightly compiler.
            cmd!(
                shell,
                "{program} fuzz run --sanitizer none --features engine --debug-assertions"
            )
            .args(["--codegen-units", "16", "--target-dir"])
            .arg(&work)
            .arg(target)
            .arg(corpus)
            .args(["--", &limit, "-timeout=10", "-max_len=8192"])
            .env("CARGO_PROFILE_RELEASE_LTO", "off")
            .run()?;
        }
    }
    Ok(())
}

fn seed(shell: &Shell, target: &str, work: &Path) -> Result<PathBuf> {
    let files = |directory: &Path| -> Result<Vec<Vec<u8>>> {
        let paths = shell
            .read_dir(directory)?
            .into_iter()
            .filter(|path| path.is_file());
        paths
            .map(|path| Ok(shell.read_binary_file(path)?))
            .collect()
    };
    let seeds = match target {
        "sql" => STATEMENTS.map(Vec::from).into(),
        "capture" => files(Path::new(FIXTURES))?,
        _ => [
            files(&Path::new(FIXTURES).join("strace"))?,
            files(&Path::new(FIXTURES).join("pasted"))?,
        ]
        .concat()
        .iter()
        .flat_map(|log| pieces(log))
        .collect(),
    };
    let corpus = work.join("corpus").join(target);
    for (number, seed) in seeds.iter().enumerate() {
        shell.write_file(corpus.join(format!("seed-{number}")), seed)?;
    }
    Ok(corpus)
}

fn pieces(log: &[u8]) -> Vec<Vec<u8>> {
    let lines: Vec<_> = log.split_inclusive(|&byte| byte == b'\n').collect();
    lines.chunks(LINES_IN_A_SEED).map(<[_]>::concat).collect()
}
