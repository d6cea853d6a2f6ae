//! `pgstrace serve`

use std::{
    io::ErrorKind,
    net::{SocketAddr, TcpListener},
    process::ExitCode,
};

use anyhow::{Result, anyhow};
use clap::value_parser;

use super::{limits::LimitFlags, server_flags::ServerFlags};
use crate::{
    host::privilege,
    run::{
        block_on,
        serve::{self, Service},
    },
    server::discovery,
    source::Method,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    server: ServerFlags,
    /// Where to answer, with no authentication
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9753")]
    listen: SocketAddr,
    /// Give this many queries series of their own, and sum the rest as "other"
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u32).range(..=10_000))]
    top: u32,
    /// Expose those queries' text, without literals or comments
    #[arg(long)]
    query_text: bool,
    /// Add series with an application label, for the first N applications [default: 20 if given]
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "20")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000))]
    applications: Option<u32>,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    privilege::require_ebpf()?;
    let address = arguments.listen;
    let listener = TcpListener::bind(address).map_err(|error| {
        let advice = match error.kind() {
            ErrorKind::AddrInUse => "give --listen another port; each cluster takes one of its own",
            _ => "give --listen an address of this machine, and a port above 1023",
        };
        anyhow!("cannot listen on {address}: {error}; {advice}")
    })?;
    let (directory, pids) = arguments.server.directory_and_pids();
    let method = Method::Ebpf(arguments.limits.limits());
    let service = Service {
        method,
        prepared: method.prepare(discovery::choose(directory, &pids)?.cluster)?,
        listener,
        most_queries: arguments.top as usize,
        most_applications: arguments.applications.unwrap_or(0) as usize,
        shows_text: arguments.query_text,
    };
    block_on(async |signals| serve::serve(service, signals).await)?;
    Ok(ExitCode::SUCCESS)
}
