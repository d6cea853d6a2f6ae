//! What tracing costs a running workload.
//!
//! A shared machine's speed drifts by more than a light tracer costs. So each workload runs once,
//! for long, while tracers come and go, and each traced slice is compared with the untraced slices
//! on its two sides.

mod estimate;
mod tracers;
mod workloads;

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::Result;
use aya::sys::{Stats, enable_stats};
use xshell::Shell;

use self::{
    estimate::Estimate,
    tracers::{Bench, Tracer},
    workloads::{Slice, Workload},
};
use super::{Arguments, kernel, median};

/// Long enough to hold one of pgstrace's drains.
const TRACED: Duration = Duration::from_millis(1100);
const UNTRACED: Duration = Duration::from_millis(600);
const WARM_UP: Duration = Duration::from_secs(3);

/// A heavy tracer's cost stands out from the noise in far fewer slices.
const HEAVY_SLICES: u32 = 6;

fn chosen<'a>(all: &'a [Workload], it: &'a Arguments) -> impl Iterator<Item = &'a Workload> {
    all.iter().filter(|one| one.name.contains(&it.workload))
}

pub fn throughput(shell: &Shell, program: &Path, arguments: &Arguments) -> Result<()> {
    crate::system::install_packages(shell, &["bpftrace", "linux-perf"])?;
    let mut bench = Bench::new(shell, program, arguments.baseline.clone())?;
    println!("Throughput, traced / untraced, with the half-width of its 95% confidence interval\n");
    let compared = match arguments.baseline {
        Some(_) => &[Tracer::Pgstrace, Tracer::Baseline][..],
        None => &Tracer::ALL,
    };
    let names = Vec::from_iter(compared.iter().map(|tracer| tracer.name()));
    println!(
        "| workload | untraced per second | {} | reads a round trip |",
        names.join(" | ")
    );
    println!("|---|---|---|{}", "---|".repeat(names.len()));
    for workload in chosen(&workloads::all(), arguments) {
        let load = workload.start(&mut bench.cluster)?;
        sleep(WARM_UP);
        let mut untraced = vec![Slice::lasting(UNTRACED)];
        let mut traced = Vec::new();
        let rounds = arguments.rounds * workload.weight;
        for round in 0..rounds {
            let mut tracers = compared.to_vec();
            tracers.retain(|tracer| {
                !tracer.is_heavy() || round * HEAVY_SLICES % rounds < HEAVY_SLICES
            });
            // The order changes, so that no tracer always follows the same one.
            if round % 2 == 1 {
                tracers.reverse();
            }
            for tracer in tracers {
                let attached = bench.attach(tracer)?;
                traced.push((tracer, Slice::lasting(TRACED)));
                attached.detach(workload.keeps_server_busy())?;
                untraced.push(Slice::lasting(UNTRACED));
            }
        }
        let reads = bench
            .reads_per_round_trip()?
            .map_or("-".into(), |reads| format!("{reads:.1}"));
        let work = load.stop()?;
        let rates: Vec<_> = untraced.iter().map(|slice| work.rate(slice)).collect();
        let estimates = compared.iter().map(|&tracer| {
            let own = traced
                .iter()
                .zip(rates.windows(2))
                .filter(|((used, _), _)| *used == tracer);
            let pairs =
                own.map(|((_, slice), sides)| (work.rate(slice), sides[0].midpoint(sides[1])));
            Estimate::of_ratio(&pairs.collect::<Vec<_>>()).to_string()
        });
        let estimates = Vec::from_iter(estimates);
        let (name, rate) = (workload.name, median(rates));
        println!(
            "| {name} | {rate:.0} | {} | {reads} |",
            estimates.join(" | ")
        );
    }
    Ok(())
}

/// At half of the load that the server can take, where tracing costs latency and not throughput.
pub fn latency(shell: &Shell, program: &Path, arguments: &Arguments) -> Result<()> {
    let mut bench = Bench::new(shell, program, None)?;
    println!(
        "| workload at half load | per second | p50 untraced | traced | p99 untraced | traced |"
    );
    println!("|---|---|---|---|---|---|");
    for workload in chosen(&workloads::all()[..3], arguments) {
        let load = workload.start(&mut bench.cluster)?;
        sleep(WARM_UP);
        let saturated = Slice::lasting(TRACED);
        let rate = load.stop()?.rate(&saturated) / 2.0;
        let load = workload.start_with(&mut bench.cluster, &[format!("--rate={rate:.0}")])?;
        let (mut untraced, mut traced) = (Vec::new(), Vec::new());
        for _ in 0..arguments.rounds {
            untraced.push(Slice::lasting(TRACED));
            let attached = bench.attach(Tracer::Pgstrace)?;
            traced.push(Slice::lasting(TRACED));
            attached.detach(true)?;
        }
        let work = load.stop()?;
        let figures = [0.5, 0.99].map(|rank| {
            let of = |slices: &[Slice]| {
                median(
                    slices
                        .iter()
                        .map(|slice| work.latency_us(slice, rank))
                        .collect(),
                )
            };
            format!("{:.0} us | {:.0} us", of(&untraced), of(&traced))
        });
        println!(
            "| {} | {rate:.0} | {} |",
            workload.name,
            figures.join(" | ")
        );
    }
    Ok(())
}

pub fn probes(shell: &Shell, program: &Path, arguments: &Arguments) -> Result<()> {
    const ROUNDS: usize = 5;
    let other = (arguments.baseline.as_ref()).map_or(Tracer::PgstraceFive, |_| Tracer::Baseline);
    let tracers = [Tracer::EmptyHooks, Tracer::Pgstrace, other];
    let mut bench = Bench::new(shell, program, arguments.baseline.clone())?;
    println!("Nanoseconds in BPF programs for each syscall on the machine, entry plus exit.");
    println!("Empty hooks show the kernel's own timing, which is taken off in brackets.\n");
    println!("| workload | {} |", tracers.map(Tracer::name).join(" | "));
    println!("|---|---|---|---|");
    let _statistics = enable_stats(Stats::RunTime)?;
    let all = [workloads::of_one_statement(), workloads::all()].concat();
    for workload in chosen(&all, arguments) {
        let load = workload.start(&mut bench.cluster)?;
        sleep(WARM_UP);
        let mut times = tracers.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (tracer, times) in tracers.into_iter().zip(&mut times) {
                let attached = bench.attach(tracer)?;
                let before = kernel::runs(attached.pid())?;
                sleep(UNTRACED);
                let after = kernel::runs(attached.pid())?;
                attached.detach(workload.keeps_server_busy())?;
                let ns = (after.time - before.time).as_nanos() as f64;
                times.push(ns / (after.syscalls - before.syscalls) as f64);
            }
        }
        load.stop()?;
        let [floor, others @ ..] = times.map(median);
        let others = others.map(|ns| format!("{ns:.0} ({:.0})", ns - floor));
        println!(
            "| {} | {floor:.0} | {} |",
            workload.name,
            others.join(" | ")
        );
    }
    Ok(())
}
