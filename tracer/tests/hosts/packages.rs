//! Each way of installing pgstrace gives a program that traces, far from the checkout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::support::{PGSTRACE, Report, Server, succeed, xtask};

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `shell` runs the script, in which `$TRACE` is the arguments of a trace.
fn traces(server: &Server, mut shell: Command, script: &str) -> String {
    let (data, bindir) = (server.data_directory(), &server.installation().bindir);
    let query = server.home().join("query.sql");
    fs::write(&query, "select 1 as installed;".repeat(7)).unwrap();
    let arguments = format!(
        "trace --format json -D {} -- {}/psql -Xq -o /dev/null -f {}",
        data.display(),
        bindir.display(),
        query.display()
    );
    shell
        .args(["-ec", script])
        .env_clear()
        .current_dir("/")
        .env("TRACE", arguments);
    shell
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .env("PGHOST", server.home())
        .env("PGUSER", "postgres");
    let output = succeed(&mut shell);
    let (report, rest) = output.split_once('\n').unwrap();
    assert_eq!(
        Report::parse(report).flawless().query("installed")["round_trips"],
        7
    );
    rest.into()
}

fn ending_in(directory: &TempDir, end: &str) -> PathBuf {
    let mut files = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files
        .find(|path| path.to_str().unwrap().ends_with(end))
        .unwrap()
}

#[test]
fn the_package_and_the_tarball() {
    let (server, directory) = (Server::new(&[]), TempDir::new().unwrap());
    succeed(
        xtask()
            .args(["dist", "--program", PGSTRACE, "--output"])
            .arg(directory.path()),
    );
    let (package, tarball) = (
        ending_in(&directory, ".deb"),
        ending_in(&directory, ".tar.gz"),
    );

    // Overlays in a private mount namespace keep the installation from changing this machine.
    let script = format!(
        r#"mount -t tmpfs tmpfs /mnt
        for path in /usr /etc /var/lib/dpkg /var/cache /var/log; do
            mkdir -p /mnt/upper$path /mnt/work$path
            mount -t overlay -o lowerdir=$path,upperdir=/mnt/upper$path,workdir=/mnt/work$path overlay $path
        done
        rm -f /etc/dpkg/dpkg.cfg.d/*
        dpkg --no-triggers --install {} >&2
        pgstrace $TRACE
        dpkg --verify pgstrace
        for page in pgstrace pgstrace-trace pgstrace-doctor; do /usr/bin/man --warnings $page 2>&1; done
        bash -c '. /usr/share/bash-completion/completions/pgstrace
            COMP_WORDS=(pgstrace trace --sl) COMP_CWORD=2; _pgstrace pgstrace --sl trace; echo "completed $COMPREPLY"'
        systemd-analyze verify pgstrace.service pgstrace-record.service 2>&1
        dpkg --no-triggers --purge pgstrace >&2
        test ! -e /usr/bin/pgstrace"#,
        package.display()
    );
    let mut isolated = Command::new("unshare");
    isolated.args(["--mount", "sh"]);
    let shown = traces(&server, isolated, &script);
    for words in [
        "EXIT STATUS",
        "--raw-text",
        "print a fix",
        "completed --slow",
    ] {
        assert!(shown.contains(words), "{words} is not in {shown}");
    }
    assert!(
        !shown.contains("warning:") && shown.ends_with("completed --slow\n"),
        "{shown}"
    );

    let script = format!(
        "cd {}; tar -xf {} --strip-components=1; bin/pgstrace $TRACE; find . -type f",
        directory.path().display(),
        tarball.display()
    );
    let files = traces(&server, Command::new("sh"), &script);
    for name in [
        "man1/pgstrace.1.gz",
        "_pgstrace",
        "pgstrace.fish",
        "pgstrace.service",
        "pgstrace-record.service",
        "LICENSE-MIT",
        "docs/support.md",
    ] {
        assert!(files.contains(name), "{name} is not in {files}");
    }
}

#[test]
fn cargo_install_from_git_needs_no_bpf_toolchain() {
    // What has been built is kept for the next run.
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("install");
    let directory = TempDir::new().unwrap();
    // A new repository of the working tree, with its uncommitted changes.
    let script = r#"git -c safe.directory='*' ls-files -z --cached --others --exclude-standard |
            tar --null --ignore-failed-read -T - -cf - | tar -xf - --no-same-owner -C "$0"
        cd "$0" && git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm copy"#;
    let repository = directory.path().join("repository");
    fs::create_dir(&repository).unwrap();
    succeed(
        Command::new("sh")
            .args(["-ec", script])
            .arg(&repository)
            .current_dir(checkout()),
    );

    let tools = directory.path().join("tools");
    fs::create_dir(&tools).unwrap();
    let rust = Path::new(env!("CARGO")).parent().unwrap();
    let linker = ["cc", "as", "ld"].map(|name| Path::new("/usr/bin").join(name));
    for tool in linker
        .into_iter()
        .chain(["cargo", "rustc"].map(|name| rust.join(name)))
    {
        std::os::unix::fs::symlink(&tool, tools.join(tool.file_name().unwrap())).unwrap();
    }
    let mut install = Command::new(tools.join("cargo"));
    install
        .args(["install", "--locked", "--debug", "--git"])
        .arg(format!("file://{}", repository.display()));
    install
        .arg("pgstrace")
        .arg("--root")
        .arg(directory.path())
        .arg("--target-dir")
        .arg(scratch);
    succeed(
        install
            .env("PATH", &tools)
            .env_remove("RUSTC_BOOTSTRAP")
            .current_dir("/"),
    );
    fs::remove_dir_all(&repository).unwrap();

    let script = format!("{}/bin/pgstrace $TRACE", directory.path().display());
    traces(&Server::new(&[]), Command::new("sh"), &script);
}
