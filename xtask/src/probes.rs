//! Builds the BPF object, which is committed so that `cargo install` needs stable Rust alone.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::system;

pub const COMMITTED: &str = "tracer/src/source/ebpf/probes.bpf.o";
const TARGET: &str = "bpfel-unknown-none";

/// The object is the same byte for byte only with these.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: &str = "/usr/lib/llvm-22";

pub fn rebuild(shell: &Shell) -> Result<()> {
    Ok(shell.write_file(COMMITTED, build(shell)?)?)
}

pub fn check_is_current(shell: &Shell) -> Result<()> {
    ensure!(
        shell.read_binary_file(COMMITTED)? == build(shell)?,
        "{COMMITTED} is stale: run `cargo xtask build-ebpf` and commit it"
    );
    Ok(())
}

pub fn lint(shell: &Shell) -> Result<()> {
    Ok(cargo(shell, "clippy")?
        .args(["--", "-D", "warnings"])
        .run()?)
}

fn build(shell: &Shell) -> Result<Vec<u8>> {
    cargo(shell, "build")?.run()?;
    let built = Path::new("target").join(TARGET).join("probes/probes");
    let stripped = built.with_extension("stripped");
    // DWARF is most of the file, and the kernel reads only the BTF. The names of string constants
    // hold a hash that differs between machines, and nothing refers to them.
    cmd!(
        shell,
        "{LLVM}/bin/llvm-objcopy --strip-debug --wildcard --strip-symbol=anon.* {built} {stripped}"
    )
    .run()?;
    let symbols = cmd!(shell, "{LLVM}/bin/llvm-nm --just-symbol-name {stripped}").read()?;
    // A mangled name hashes the path of the library source, which differs between machines.
    if let Some(mangled) = symbols.lines().find(|name| name.starts_with("_R")) {
        bail!("{mangled} makes the object unreproducible: inline it, or mark it no_mangle");
    }
    Ok(shell.read_binary_file(stripped)?)
}

fn cargo<'a>(shell: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    let compiler = cmd!(shell, "rustc --version").read()?;
    ensure!(
        compiler.contains(RUST),
        "the probes are built with Rust {RUST}, not {compiler}: run `cargo +{RUST} xtask ...`"
    );
    let library = library_source(shell)?;
    let cargo_home = match std::env::var_os("CARGO_HOME") {
        Some(home) => PathBuf::from(home),
        None => std::env::home_dir().context("no home")?.join(".cargo"),
    };

    // Any architecture will do: the probes get their register offsets at load time.
    let mut flags = vec![
        r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
        "-Clink-arg=--btf".to_owned(),
        // With it, even a few zeros are written by a call that loops over bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
        format!("-Clinker={}", linker(shell)?.display()),
    ];
    let mut remap = |from: &Path, to: &str| {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    };
    remap(&shell.current_dir(), ".");
    remap(&library, "library");
    cmd!(shell, "cargo fetch --locked --quiet").run()?;
    for registry in shell.read_dir(cargo_home.join("registry/src"))? {
        remap(&registry, "crates");
    }

    Ok(cmd!(
        shell,
        "cargo {subcommand} --locked --profile probes --target {TARGET}"
    )
    .args(["--package", "pgstrace-ebpf", "--features", "probes"])
    .args(["--target-dir", "target", "-Zbuild-std=core"])
    // The BPF target has no prebuilt `core`, and building one is an unstable feature.
    .env("RUSTC_BOOTSTRAP", "1")
    .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
    .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))
}

fn linker(shell: &Shell) -> Result<PathBuf> {
    system::install_packages(shell, &["llvm-22-dev", "libpolly-22-dev", "libzstd-dev"])?;
    let root = system::tool_path(shell, &format!("bpf-linker-{LINKER}"))?;
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        let path = format!("{LLVM}/bin:{}", shell.var("PATH")?);
        cmd!(
            shell,
            "cargo install bpf-linker --version {LINKER} --locked --root {root}"
        )
        .args(["--no-default-features", "--features", "llvm-22"])
        .env("LLVM_SYS_221_PREFIX", LLVM)
        .env("PATH", path)
        .run()?;
    }
    Ok(linker)
}

/// The standard library's source: rustup's where it can be had, else conda-forge's.
fn library_source(shell: &Shell) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = PathBuf::from(cmd!(shell, "rustc --print sysroot").read()?).join(LIBRARY);
    let name = format!("rust-src-{RUST}");
    let from_conda = system::tool_path(shell, &name)?.exists();
    let rustup = || {
        cmd!(shell, "rustup component add rust-src")
            .ignore_stderr()
            .run()
    };
    if own.exists() || !from_conda && rustup().is_ok() {
        return Ok(own);
    }
    let package = format!("rust-src={RUST}");
    Ok(system::conda_install(shell, &name, &["--no-deps", &package])?.join(LIBRARY))
}
