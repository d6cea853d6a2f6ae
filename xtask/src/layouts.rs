//! Generates a major version's table from an installation's headers and its own server binary.

use std::path::Path;

use anyhow::{Result, ensure};
use pgstrace_sandbox::Installation;
use xshell::{Shell, cmd};

pub fn write(shell: &Shell, bindir: &Path) -> Result<()> {
    let installation = Installation::at(bindir)?;
    let include = cmd!(shell, "{bindir}/pg_config --includedir").read()?;
    let server = cmd!(shell, "{bindir}/pg_config --includedir-server").read()?;

    let scratch = shell.create_temp_dir()?;
    let scratch = scratch.path();
    // conda-forge's headers were configured against a glibc that still had this file.
    shell.write_file(scratch.join("xlocale.h"), "")?;
    let library = scratch.join("layouts.so");
    cmd!(
        shell,
        "cc -shared -fPIC -D_GNU_SOURCE -Wall -Werror -o {library} xtask/src/layouts.c"
    )
    .args(["-isystem", &server, "-isystem", &include, "-isystem"])
    .arg(scratch)
    .run()?;

    let mut postgres = installation.command("postgres");
    let output = postgres.env("LD_PRELOAD", library).arg("-V").output()?;
    ensure!(
        output.status.success() && output.stdout.starts_with(b"{"),
        "postgres did not print its layout: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    let table = format!("tracer/src/postgres/layouts/{}.json", installation.major);
    Ok(shell.write_file(table, output.stdout)?)
}
