//! Installs Debian's and conda-forge's packages, and runs commands as root.

use std::{os::unix::fs::MetadataExt, path::PathBuf};

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid};
use pgstrace_sandbox::TOOLS_DIRECTORY;
use xshell::{Cmd, Shell, cmd};

pub fn as_root<'a>(shell: &'a Shell, program: &str) -> Cmd<'a> {
    if Uid::effective().is_root() {
        shell.cmd(program)
    } else {
        shell.cmd("sudo").arg(program)
    }
}

/// Arguments that make cargo build as this user but run what it built as root.
pub fn cargo_runs_as_root() -> Vec<&'static str> {
    if Uid::effective().is_root() {
        return Vec::new();
    }
    let runner = r#"target.'cfg(target_os = "linux")'.runner = ["sudo", "--preserve-env"]"#;
    vec!["--config", runner]
}

pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|directory| directory.join(name).is_file())
}

pub fn install_packages(shell: &Shell, packages: &[&str]) -> Result<()> {
    let installed = |package: &str| {
        let format = "--showformat=${db:Status-Status}";
        let query = cmd!(shell, "dpkg-query --show {format} {package}");
        let status = query.ignore_stderr().read();
        has_program(package) || status.is_ok_and(|status| status == "installed")
    };
    let missing: Vec<_> = packages
        .iter()
        .filter(|package| !installed(package))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let failure = || format!("cannot install {missing:?} with apt-get; install them another way");
    let apt = || as_root(shell, "env").args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
    apt().arg("update").run().with_context(failure)?;
    let install = apt().args(["install", "--yes", "--no-install-recommends"]);
    install.args(&missing).run().with_context(failure)
}

/// A path under the tools directory, which this user can write to.
pub fn tool_path(shell: &Shell, name: &str) -> Result<PathBuf> {
    let directory = PathBuf::from(TOOLS_DIRECTORY);
    let me = Uid::effective();
    let usable = |metadata: std::fs::Metadata| me.is_root() || metadata.uid() == me.as_raw();
    if !directory.metadata().is_ok_and(usable) {
        let (user, group) = (me.to_string(), Gid::effective().to_string());
        let install = as_root(shell, "install").args(["-d", "-m755", "-o", &user, "-g", &group]);
        install.arg(&directory).run()?;
    }
    Ok(directory.join(name))
}

pub fn conda_client() -> Option<&'static str> {
    let clients = ["micromamba", "mamba", "conda"];
    clients.into_iter().find(|client| has_program(client))
}

/// Installs from conda-forge into a directory of its own, unless that was done before.
pub fn conda_install(shell: &Shell, name: &str, specification: &[&str]) -> Result<PathBuf> {
    let prefix = tool_path(shell, name)?;
    let done = prefix.join(".complete");
    if !done.exists() {
        let client = conda_client().context("no conda client: install micromamba")?;
        shell.remove_path(&prefix)?;
        cmd!(shell, "{client} create --quiet --yes --prefix {prefix}")
            .args(["--override-channels", "--channel", "conda-forge"])
            .args(specification)
            .run()?;
        // Whatever the umask, the server's user must be able to read it.
        cmd!(shell, "chmod -R a+rX {prefix}").run()?;
        shell.write_file(done, "")?;
    }
    Ok(prefix)
}

pub fn target_directory(shell: &Shell) -> PathBuf {
    let chosen = shell.var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    shell.current_dir().join(chosen)
}
