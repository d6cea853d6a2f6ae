//! Runs pgbench with and without the strace source, in pairs.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};
use xshell::Shell;

const PAIRS: usize = 5;
const WORKLOAD: [&str; 6] = ["-n", "-S", "-Mprepared", "-c4", "-T4", "postgres"];

pub fn run(shell: &Shell, program: &Path) -> Result<()> {
    let cluster = super::pgbench_cluster(shell)?;
    println!("{:<48} traced / untraced", "pgbench -S -M prepared -c4");
    for flags in [
        &["--source", "strace"][..],
        &["--source", "strace", "--protocol-only"],
    ] {
        let pair = |_| -> Result<f64> {
            let untraced = throughput(cluster.client("pgbench").args(WORKLOAD))?;
            let mut traced = Command::new(program);
            traced
                .args(["trace", "-D"])
                .arg(cluster.data_directory())
                .args(flags)
                .arg("--");
            traced.arg(cluster.installation().bindir.join("pgbench"));
            traced.args(["-Upostgres", "-h"]).arg(cluster.home());
            Ok(throughput(traced.args(WORKLOAD))? / untraced)
        };
        let ratios: Vec<_> = (0..PAIRS).map(pair).collect::<Result<_>>()?;
        let all: Vec<_> = ratios.iter().map(|ratio| format!("{ratio:.2}")).collect();
        println!(
            "{:<48} {:.2} (of {})",
            flags.join(" "),
            super::median(ratios),
            all.join(" ")
        );
    }
    Ok(())
}

fn throughput(command: &mut Command) -> Result<f64> {
    let text = super::output(command)?;
    let number = text
        .lines()
        .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next());
    Ok(number.context("pgbench printed no throughput")?.parse()?)
}
