//! Boots the guest, and holds the files that it sent back.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use pgstrace_sandbox::TOOLS_DIRECTORY;
use tempfile::TempDir;

use crate::{
    disk,
    support::{Report, succeed, text},
};

/// Only a guest that hangs takes this long.
const TIMEOUT: &str = "20m";

const BOOT_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 root=/dev/nvme0n1 rootwait rw \
                              init=/bin/busybox -- sh /init";

/// A boot that fails poisons the lock, so the other tests fail without booting again.
static FILES: LazyLock<BTreeMap<String, String>> = LazyLock::new(boot);

/// One of the files that `init.sh` left in its `$out`.
#[track_caller]
pub fn file(name: &str) -> &'static str {
    let found = FILES.get(name);
    found.unwrap_or_else(|| panic!("no {name} from the guest:\n{}", FILES["console"]))
}

/// What a step printed, after checking its exit status.
#[track_caller]
pub fn output(step: &str, status: i32) -> &'static str {
    let [found, stdout, stderr] =
        ["status", "out", "err"].map(|extension| file(&format!("{step}.{extension}")));
    assert_eq!(found.trim(), status.to_string(), "{step}: {stdout}{stderr}");
    stdout
}

#[track_caller]
pub fn report(step: &str) -> Report {
    Report::parse(output(step, 0))
}

fn debians() -> PathBuf {
    let directory = Path::new(TOOLS_DIRECTORY).join("debian-kernel");
    let is_complete = directory.join(".complete").exists();
    assert!(
        is_complete,
        "{directory:?} is incomplete: run `cargo xtask test`"
    );
    directory
}

fn kernel() -> PathBuf {
    let debians = debians().join("vmlinuz");
    let kernel = std::env::var_os("PGSTRACE_TEST_KERNEL").map_or(debians, PathBuf::from);
    let found = kernel.canonicalize();
    found.unwrap_or_else(|_| panic!("no {kernel:?}: run `cargo xtask test`"))
}

fn boot() -> BTreeMap<String, String> {
    let (kernel, directory) = (kernel(), TempDir::new_in("/var/tmp").unwrap());
    let path = |name: &str| directory.path().join(name);
    disk::make(&path("disk"), &debians());

    let mut qemu = Command::new("timeout");
    qemu.args(["--foreground", TIMEOUT, "qemu-system-x86_64"]);
    // With several threads, qemu 7.2 can hang a guest that patches its own code.
    qemu.args(["-accel", "tcg,thread=single", "-smp", "2", "-m", "1024"]);
    qemu.args([
        "-nodefaults",
        "-nic",
        "none",
        "-display",
        "none",
        "-no-reboot",
    ]);
    qemu.args([
        "-drive",
        "file=disk,format=raw,if=none,id=disk,cache=unsafe",
    ]);
    // One controller's namespaces keep their names from boot to boot, and several controllers do not.
    qemu.args([
        "-device",
        "nvme,serial=disk",
        "-device",
        "nvme-ns,drive=disk,shared=off",
    ]);
    for name in ["second", "third"] {
        fs::File::create(path(name))
            .unwrap()
            .set_len(160 << 20)
            .unwrap();
        let drive = format!("file={name},format=raw,if=none,id={name},cache=unsafe");
        let namespace = format!("nvme-ns,drive={name},shared=off");
        qemu.args(["-drive", &drive, "-device", &namespace]);
    }
    qemu.args(["-serial", "file:console", "-serial", "file:results.tgz"]);
    qemu.args(["-append", BOOT_ARGUMENTS, "-kernel"])
        .arg(kernel);
    let ended = qemu.current_dir(&directory).stdin(Stdio::null()).output();
    let (ended, console) = (ended.unwrap(), fs::read(path("console")));
    let console = text(&console.unwrap_or_default());
    println!("{console}");
    let (status, errors) = (ended.status, text(&ended.stderr));
    assert!(status.success(), "qemu: {status}\n{errors}");

    fs::create_dir(path("results")).unwrap();
    let mut tar = Command::new("tar");
    succeed(
        tar.args(["-xzmf", "results.tgz", "-C", "results"])
            .current_dir(&directory),
    );
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        (name, text(&fs::read(entry.path()).unwrap()))
    };
    let entries = fs::read_dir(path("results")).unwrap().map(Result::unwrap);
    entries
        .map(read)
        .chain([("console".into(), console)])
        .collect()
}
