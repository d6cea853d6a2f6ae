//! A long trace of many connections and many statements, checked against pgbench's own counts.

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::{Context, Result};
use pgstrace_sandbox::Cluster;
use serde_json::Value;
use xshell::Shell;

use super::{
    footprint::{Usage, allow_many_connections, megabytes},
    pgbench, pgbench_cluster, select_only_in_shapes,
    trace::Running,
};

/// Each connection lasts up to two seconds, so some are listed singly before they exit.
const CHURN: &str = "\\set pause random(0, 2000)\nSELECT 1 AS churn;\n\\sleep :pause ms\n";

pub fn run(shell: &Shell, program: &Path) -> Result<()> {
    let mut cluster = pgbench_cluster(shell)?;
    allow_many_connections(&mut cluster)?;
    endure(program, &cluster, 10_000, 10)?;
    endure(program, &cluster, 100_000, 2)
}

fn endure(program: &Path, cluster: &Cluster, shapes: u32, minutes: u64) -> Result<()> {
    println!(
        "1,000 connections, {shapes} shapes, 5,000 trips a second, and 60 clients that reconnect"
    );
    let trace = Running::pgstrace(program, cluster, &[])?;
    let mut steady = pgbench(cluster, "steady", &select_only_in_shapes(shapes))?;
    let steady = Running::spawn(steady.args(["-c1000", "-R5000", "-T86400"]))?;
    let churn = Running::spawn(pgbench(cluster, "churn", CHURN)?.args(["-c60", "-C", "-T86400"]))?;
    let mut before = Usage::of(&trace)?;
    for minute in 1..=minutes {
        sleep(Duration::from_secs(60));
        let now = Usage::of(&trace)?;
        let [private, peak] = [now.private_bytes, now.peak_bytes].map(megabytes);
        let cpu = now.cpu_since(&before);
        println!("  minute {minute:>2}: CPU {cpu}, private memory {private}, peak resident {peak}");
        before = now;
    }
    let (sent, connections) = (transactions(steady)?, transactions(churn)?);
    let report = trace.report()?;

    let queries = |word: &str| {
        let all = list(&report["queries"]).iter();
        let has_word = |query: &&Value| {
            query["text"]
                .as_str()
                .is_some_and(|text| text.contains(word))
        };
        all.filter(has_word).collect::<Vec<_>>()
    };
    let trips = |word| -> u64 {
        (queries(word).iter())
            .filter_map(|query| query["round_trips"].as_u64())
            .sum()
    };
    let overflow = list(&report["outside_queries"]["overflow"]).iter();
    let replies = overflow.filter(|row| row["syscall"] == "sendto");
    let replies: u64 = replies.filter_map(|row| row["count"].as_u64()).sum();
    let (listed, counted) = (queries("abalance").len(), trips("abalance"));
    println!("  pgbench sent {sent} statements, and made {connections} connections");
    println!(
        "  pgstrace counted {} ({counted} in {listed} queries, {replies} as overflow), and {}",
        counted + replies,
        trips("churn")
    );
    println!("  {}", report["quality"]);
    Ok(())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn transactions(pgbench: Running) -> Result<u64> {
    let (summary, errors) = pgbench.end_pgbench()?;
    let mut lines = summary.lines();
    let count =
        lines.find_map(|line| line.strip_prefix("number of transactions actually processed: "));
    Ok(count
        .with_context(|| format!("pgbench failed: {errors}"))?
        .parse()?)
}
