//! `prolong SHORT LONG SECONDS`: makes the long captures that `cargo xtask bench report` reads.

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let [_, short, long, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: prolong SHORT LONG SECONDS");
    };
    let duration_ns = seconds.parse::<u64>()? * 1_000_000_000;
    pgstrace::prolong(short.as_ref(), long.as_ref(), duration_ns).map(drop)
}
