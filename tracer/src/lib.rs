//! pgstrace: a syscall tracer for PostgreSQL. `docs/architecture.md` is the map.

mod aggregate;
mod analysis;
mod capture;
mod cli;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod model;
mod output;
mod pg;
mod run;
mod server;
mod source;
mod units;

use std::{io::Write, process::ExitCode};

#[cfg(feature = "benchmark")]
#[doc(hidden)]
pub use aggregate::prolong::prolong;

/// Wrong usage, unreadable input, or cannot trace.
const FAILURE: u8 = 2;

/// The program. It is a library only so that the fuzz targets and the benchmark can link to it.
#[doc(hidden)]
pub fn run() -> ExitCode {
    cli::Cli::from_arguments().run().unwrap_or_else(|error| {
        // A message can quote a path or a name that someone else chose.
        let message = output::escape::lines(&format!("{error:#}"));
        // With standard error closed, the status is all that is left to say it.
        let _ = writeln!(std::io::stderr(), "pgstrace: {message}");
        ExitCode::from(FAILURE)
    })
}
