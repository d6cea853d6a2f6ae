//! Builds the tarball and the Debian package. Both hold the same tree.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::system;

const VERSION: &str = env!("CARGO_PKG_VERSION");

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/pgstrace"),
    ("fish", "share/fish/vendor_completions.d/pgstrace.fish"),
    ("zsh", "share/zsh/site-functions/_pgstrace"),
];

const LICENCES: [&str; 3] = ["LICENSE-MIT", "LICENSE-APACHE", "tracer-ebpf/LICENSE-GPL2"];

#[derive(clap::Args)]
pub struct Arguments {
    /// Pack this program, in place of a new release build
    #[arg(long)]
    program: Option<PathBuf>,
    /// Where the two files go [default: target/dist]
    #[arg(long)]
    output: Option<PathBuf>,
}

pub fn build(shell: &Shell, arguments: &Arguments) -> Result<()> {
    system::install_packages(shell, &["dpkg-dev", "binutils"])?;
    let target = system::target_directory(shell);
    if arguments.program.is_none() {
        cmd!(shell, "cargo build --locked --release --package pgstrace").run()?;
    }
    let program = arguments
        .program
        .clone()
        .unwrap_or(target.join("release/pgstrace"));
    let output = shell.create_dir(arguments.output.clone().unwrap_or(target.join("dist")))?;

    let scratch = shell.create_temp_dir()?;
    let root = scratch.path().join("root");
    lay_out(shell, &program, &root.join("usr"))?;
    // The modes must not depend on the umask.
    cmd!(shell, "chmod -R u=rwX,go=rX {root}").quiet().run()?;
    // Two builds of one program are then the same, byte for byte.
    let committed = cmd!(shell, "git log -1 --format=%ct")
        .ignore_stderr()
        .read();
    let time = committed.unwrap_or("0".into());
    for file in [
        tarball(shell, &root, &output, &time)?,
        package(shell, &root, &output, &time)?,
    ] {
        println!("{}", file.display());
    }
    Ok(())
}

fn lay_out(shell: &Shell, program: &Path, prefix: &Path) -> Result<()> {
    let installed = shell.create_dir(prefix.join("bin"))?.join("pgstrace");
    cmd!(shell, "strip --strip-debug -o {installed} {program}")
        .quiet()
        .run()?;
    for (name, path) in COMPLETIONS {
        let script = cmd!(shell, "{installed} completions {name}").read()?;
        shell.write_file(prefix.join(path), script + "\n")?;
    }
    let manual = shell.create_dir(prefix.join("share/man/man1"))?;
    cmd!(shell, "{installed} manual {manual}").quiet().run()?;
    cmd!(shell, "gzip -9nr {manual}").quiet().run()?;
    let units = shell.create_dir(prefix.join("lib/systemd/system"))?;
    for unit in [
        "packaging/pgstrace.service",
        "packaging/pgstrace-record.service",
    ] {
        shell.copy_file(unit, &units)?;
    }

    let documents = shell.create_dir(prefix.join("share/doc/pgstrace"))?;
    cmd!(
        shell,
        "cp -r --parents README.md docs {LICENCES...} {documents}"
    )
    .quiet()
    .run()?;
    let examples = [
        "packaging/grafana-dashboard.json",
        "packaging/prometheus-alerts.yml",
    ];
    cmd!(shell, "cp --parents {examples...} {documents}")
        .quiet()
        .run()?;
    let notice = shell.read_file("packaging/copyright")? + &libraries(shell)?;
    Ok(shell.write_file(documents.join("copyright"), notice)?)
}

/// The crates that are linked into the program, each with its licence.
fn libraries(shell: &Shell) -> Result<String> {
    let listed = cmd!(
        shell,
        "cargo tree --locked --package pgstrace --prefix none"
    )
    .args(["--edges", "normal,no-proc-macro", "--format", "{p}: {l}"])
    .read()?;
    let lines = listed.lines().filter(|line| !line.starts_with("pgstrace"));
    let lines = lines.map(|line| format!("  {}\n", line.trim_end_matches(" (*)")));
    Ok(std::collections::BTreeSet::from_iter(lines)
        .into_iter()
        .collect())
}

fn tarball(shell: &Shell, root: &Path, output: &Path, time: &str) -> Result<PathBuf> {
    let name = format!("pgstrace-{VERSION}-{}-linux", std::env::consts::ARCH);
    let file = output.join(format!("{name}.tar.gz"));
    cmd!(
        shell,
        "tar --create --gzip --file {file} --directory {root} --sort=name"
    )
    .args([
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        &format!("--mtime=@{time}"),
    ])
    .args([&format!("--transform=s/^usr/{name}/"), "usr"])
    .quiet()
    .run()?;
    Ok(file)
}

fn package(shell: &Shell, root: &Path, output: &Path, time: &str) -> Result<PathBuf> {
    // Debian's zsh looks elsewhere than zsh's own.
    let zsh = root.join("usr/share/zsh");
    std::fs::rename(zsh.join("site-functions"), zsh.join("vendor-completions"))?;
    let architecture = cmd!(shell, "dpkg --print-architecture").read()?;
    let size = cmd!(shell, "du -sk --apparent-size {root}").read()?;
    let control = shell
        .read_file("packaging/control")?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@SIZE@", size.split_whitespace().next().unwrap_or_default())
        .replace(
            "@DEPENDS@",
            &dependencies(shell, &root.join("usr/bin/pgstrace"))?,
        );
    let sums = {
        let _inside = shell.push_dir(root);
        let files = cmd!(shell, "find usr -type f").read()?;
        let files = std::collections::BTreeSet::from_iter(files.lines());
        cmd!(shell, "md5sum {files...}").read()? + "\n"
    };
    let own = root.join("DEBIAN");
    shell.write_file(own.join("control"), control)?;
    shell.write_file(own.join("md5sums"), sums)?;
    cmd!(shell, "chmod -R u=rwX,go=rX {own}").quiet().run()?;

    let file = output.join(format!("pgstrace_{VERSION}_{architecture}.deb"));
    cmd!(
        shell,
        "dpkg-deb --root-owner-group -Zgzip --build {root} {file}"
    )
    .env("SOURCE_DATE_EPOCH", time)
    .ignore_stdout()
    .quiet()
    .run()?;
    Ok(file)
}

fn dependencies(shell: &Shell, program: &Path) -> Result<String> {
    // dpkg-shlibdeps runs only in what looks like a source package.
    let scratch = shell.create_temp_dir()?;
    let _inside = shell.push_dir(scratch.path());
    shell.write_file("debian/control", "")?;
    let line = cmd!(shell, "dpkg-shlibdeps -O {program}")
        .ignore_stderr()
        .read()?;
    Ok(line
        .strip_prefix("shlibs:Depends=")
        .context("dpkg-shlibdeps named no library")?
        .into())
}
