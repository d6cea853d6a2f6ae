//! `pgstrace top`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use super::{limits::LimitFlags, server_flags::ServerFlags};
use crate::{
    aggregate,
    analysis::summary::Summary,
    host::privilege,
    output::tui::Origin,
    run::{
        ClusterTracer, block_on,
        top::{self, Feed},
    },
    server::discovery,
    source::{Method, Options},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Browse this saved capture, which takes no privilege [default: watch a running server]
    #[arg(conflicts_with_all = ["pgdata", "pid"])]
    capture: Option<PathBuf>,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    limits: LimitFlags,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    top::require_terminal()?;
    let (summary, origin, feed) = match &arguments.capture {
        Some(path) => {
            let name = path.file_name().unwrap_or_default().display().to_string();
            let summary = Summary::of(aggregate::read(&[path])?, Default::default());
            (summary, Origin::Capture(name), None)
        }
        None => {
            privilege::require_ebpf()?;
            let (directory, pids) = arguments.server.directory_and_pids();
            let method = Method::Ebpf(arguments.limits.limits());
            let prepared = method.prepare(discovery::choose(directory, &pids)?.cluster)?;
            let mut feed = Feed::new(ClusterTracer::start(
                method,
                prepared,
                Options::endless(),
                || Ok(()),
            )?);
            (feed.summary()?, feed.origin(), Some(feed))
        }
    };
    block_on(async |signals| top::watch(summary, origin, feed, signals).await)?;
    Ok(ExitCode::SUCCESS)
}
