//! Finds PostgreSQL's programs on this machine.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;
use pgstrace_user::UnixUser;

/// Where `cargo xtask` installs things. It is outside the checkout because the server's
/// unprivileged user must be able to read it.
pub const TOOLS_DIRECTORY: &str = "/opt/pgstrace-dev";

/// Directories whose children are installation prefixes.
const PREFIX_PARENTS: [&str; 4] = [TOOLS_DIRECTORY, "/usr/lib/postgresql", "/usr", "/usr/local"];

#[derive(Clone, Debug)]
pub struct Installation {
    pub bindir: PathBuf,
    pub major: u32,
    owner: UnixUser,
}

impl Installation {
    pub fn at(bindir: &Path) -> Result<Self> {
        for program in ["postgres", "initdb", "psql"] {
            ensure!(
                bindir.join(program).is_file(),
                "there is no {program} in {}; give the directory that `pg_config --bindir` prints",
                bindir.display()
            );
        }
        let mut installation = Self {
            bindir: bindir.canonicalize()?,
            major: 0,
            owner: server_owner()?,
        };
        let output = installation.command("postgres").arg("--version").output();
        let output = output.with_context(|| {
            format!(
                "user {} cannot run {}/postgres; install it where that user can read it",
                installation.owner.uid,
                bindir.display()
            )
        })?;
        installation.major = major_of(&String::from_utf8_lossy(&output.stdout))
            .with_context(|| format!("{}/postgres printed no version", bindir.display()))?;
        Ok(installation)
    }

    /// Every usable installation on `PATH` or in the usual places, newest first.
    pub fn find_all() -> Vec<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let packaged = PREFIX_PARENTS
            .iter()
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten()
            .map(|prefix| prefix.path().join("bin"));
        let mut found: Vec<Self> = std::env::split_paths(&path)
            .chain(packaged)
            .filter_map(|bindir| Self::at(&bindir).ok())
            .collect();
        found.sort_by_key(|installation| std::cmp::Reverse(installation.major));
        found
    }

    pub fn find(major: u32) -> Option<Self> {
        Self::find_all()
            .into_iter()
            .find(|installation| installation.major == major)
    }

    pub fn owner(&self) -> &UnixUser {
        &self.owner
    }

    /// One of its programs, run unprivileged and unaffected by the caller's `PG*` variables.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.bindir.join(program));
        command.env_clear().env("LC_ALL", "C");
        command.env("PATH", "/usr/bin:/bin");
        command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        command.current_dir("/").stdin(Stdio::null());
        self.owner.impersonate(&mut command);
        command
    }
}

/// Who runs the server: this user, or in place of root the user who typed sudo, or else `nobody`.
fn server_owner() -> Result<UnixUser> {
    let owner = UnixUser::behind_sudo().or_else(|| match Uid::effective().is_root() {
        true => UnixUser::named("nobody"),
        false => UnixUser::effective(),
    });
    owner.context("there is no unprivileged user to run PostgreSQL as")
}

fn major_of(version_line: &str) -> Option<u32> {
    let version = version_line.split_whitespace().nth(2)?;
    let digits = version.split(|c: char| !c.is_ascii_digit()).next()?;
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::major_of;

    #[test]
    fn reads_the_major_version() {
        assert_eq!(major_of("postgres (PostgreSQL) 18.6\n"), Some(18));
        assert_eq!(major_of("postgres (PostgreSQL) 19beta2"), Some(19));
        assert_eq!(major_of("postgres (PostgreSQL) 15.8 (Debian)"), Some(15));
        assert_eq!(major_of(""), None);
    }
}
