//! Gets a PostgreSQL to run against.

use std::path::Path;

use anyhow::{Context, Result};
use pgstrace_sandbox::Installation;
use xshell::Shell;

use crate::system;

/// The first major version with io workers.
const WANTED: u32 = 18;

/// The oldest that the tests run, which is traced by role alone.
const OLDEST: u32 = 13;

/// The major version that Debian 12 ships.
const DEBIANS: u32 = 15;

/// Names the installation that the live tests use.
pub const TEST_BINDIR: &str = "PGSTRACE_TEST_BINDIR";

/// An installed 18, else conda-forge's, else whatever the distribution has.
pub fn best_available(shell: &Shell) -> Result<Installation> {
    if let Some(installation) = installed_or_from_conda(shell)? {
        return Ok(installation);
    }
    if Installation::find_all().is_empty() {
        system::install_packages(shell, &["postgresql"])?;
    }
    let newest = Installation::find_all().into_iter().next();
    newest.context("found no PostgreSQL, even after installing the distribution's")
}

/// The tests need io workers, so the distribution's older version will not do.
pub fn for_tests(shell: &Shell) -> Result<Installation> {
    if let Some(bindir) = std::env::var_os(TEST_BINDIR) {
        return Installation::at(Path::new(&bindir));
    }
    if let Some(installation) = installed_or_from_conda(shell)? {
        return Ok(installation);
    }
    from_apt(shell, WANTED).with_context(advice)?;
    Installation::find(WANTED).with_context(advice)
}

fn advice() -> String {
    format!(
        "the tests need PostgreSQL {WANTED}: install it or micromamba, or set {TEST_BINDIR} to \
         its bin directory"
    )
}

fn installed_or_from_conda(shell: &Shell) -> Result<Option<Installation>> {
    if let Some(installation) = Installation::find(WANTED) {
        return Ok(Some(installation));
    }
    if system::conda_client().is_none() {
        return Ok(None);
    }
    from_conda(shell, WANTED).map(Some)
}

fn from_conda(shell: &Shell, major: u32) -> Result<Installation> {
    let (name, package) = (format!("postgresql-{major}"), format!("postgresql={major}"));
    let prefix = system::conda_install(shell, &name, &[&package])?;
    Installation::at(&prefix.join("bin"))
}

/// conda-forge's build of each major that the tests run, and Debian's stripped one.
pub fn install_every_version(shell: &Shell) -> Result<()> {
    if system::conda_client().is_some() {
        (OLDEST..=WANTED).try_for_each(|major| from_conda(shell, major).map(drop))?;
    } else {
        for major in (OLDEST..=WANTED).filter(|&major| Installation::find(major).is_none()) {
            from_apt(shell, major)?;
            system::install_packages(shell, &[&format!("postgresql-server-dev-{major}")])?;
        }
    }
    from_apt(shell, DEBIANS)?;
    system::install_packages(
        shell,
        &[
            &format!("postgresql-server-dev-{DEBIANS}"),
            "libkrb5-dev",
            "libssl-dev",
        ],
    )
}

fn from_apt(shell: &Shell, major: u32) -> Result<()> {
    let package = format!("postgresql-{major}");
    if system::install_packages(shell, &[&package]).is_ok() {
        return Ok(());
    }
    eprintln!("Adding the PostgreSQL project's apt repository, which has {package}.");
    system::install_packages(shell, &["postgresql-common", "ca-certificates", "gnupg"])?;
    let script = "/usr/share/postgresql-common/pgdg/apt.postgresql.org.sh";
    system::as_root(shell, script).stdin("\n").run()?;
    system::install_packages(shell, &[&package])
}
