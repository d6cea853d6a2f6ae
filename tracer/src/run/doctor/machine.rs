//! Checks the kernel, this process's privileges, and strace.

use std::path::Path;

use nix::unistd::Uid;

use crate::{
    host::{
        btf::{self, KernelTypes},
        invocation, kernel, privilege, ptrace,
    },
    model::syscall::Architecture,
    output::diagnosis::{Diagnosis, Health::*},
    source::strace::live,
    units,
};

const USE_STRACE: &str = "trace through strace:\n  pgstrace trace --source strace -d 10s";

/// Each package manager's path, its command to install, and its command to upgrade the kernel.
const PACKAGE_MANAGERS: [(&str, &str, &str); 4] = [
    ("/usr/bin/dnf", "dnf install", "dnf upgrade kernel"),
    (
        "/usr/bin/zypper",
        "zypper install",
        "zypper update kernel-default",
    ),
    ("/sbin/apk", "apk add", "apk upgrade linux-lts"),
    ("/usr/bin/apt", "apt install", "apt full-upgrade"),
];

pub fn examine() -> Vec<Diagnosis> {
    let mut found = vec![kernel(), types(), privileges(), memlock(), strace()];
    found.extend(kernel::balances_numa().then(numa_balancing));
    found
}

fn package_manager() -> (&'static str, &'static str, &'static str) {
    let [others @ .., apt] = PACKAGE_MANAGERS;
    let found = others
        .into_iter()
        .find(|manager| Path::new(manager.0).exists());
    found.unwrap_or(apt)
}

fn newer_kernel() -> String {
    format!(
        "Boot a newer kernel from your distribution:\n  sudo {}\nOr {USE_STRACE}",
        package_manager().2
    )
}

fn kernel() -> Diagnosis {
    let name = format!("Linux {} on {}", kernel::release(), std::env::consts::ARCH);
    let (major, minor) = kernel::OLDEST;
    if Architecture::NATIVE.is_none() {
        Broken.of(
            "kernel",
            format!("{name}. The probes are for x86-64 and arm64, so {USE_STRACE}"),
        )
    } else if kernel::is_locked_down() {
        let fix = "Boot with lockdown=integrity, or";
        Broken.of(
            "kernel",
            format!("{name} is locked down, so no probe may read its memory. {fix} {USE_STRACE}"),
        )
    } else if kernel::version() < Some(kernel::OLDEST) {
        // Only a warning, because some distributions backport what the probes need.
        Limited.of(
            "kernel",
            format!(
                "{name} is older than {major}.{minor}, and may refuse the probes. {}",
                newer_kernel()
            ),
        )
    } else {
        Good.of("kernel", name)
    }
}

fn types() -> Diagnosis {
    match KernelTypes::load() {
        Ok(_) => Good.of("BTF", btf::PATH),
        Err(_) if !Path::new("/sys/kernel").exists() => Broken.of(
            "BTF",
            "/sys is not mounted. Mount it:\n  sudo mount -t sysfs sysfs /sys",
        ),
        Err(error) => Broken.of("BTF", format!("{error:#}. {}", newer_kernel())),
    }
}

fn privileges() -> Diagnosis {
    match privilege::require_ebpf() {
        Ok(()) if Uid::effective().is_root() => Good.of("privileges", "root"),
        Ok(()) => Good.of("privileges", "not root, but allowed to load probes"),
        Err(error) => Broken.of(
            "privileges",
            format!("{error}\nOr, as the server's owner, {USE_STRACE}"),
        ),
    }
}

fn memlock() -> Diagnosis {
    kernel::raise_memlock_limit();
    match kernel::binding_memlock_limit() {
        None => Good.of("memlock", "no limit on locked memory stands in the way"),
        Some(limit) => Broken.of("memlock", format!(
            "this kernel charges the probes to the limit on locked memory, which is only {}. Raise it:\n  {}",
            units::bytes(limit),
            kernel::RAISE_MEMLOCK
        )),
    }
}

fn numa_balancing() -> Diagnosis {
    Limited.of(
        "NUMA",
        "automatic balancing is on. It unmaps the server's memory now and then, so a few calls may \
         be unattributed or lack a wait event; reports count them. Huge pages for the server \
         (huge_pages=on) avoid most of that. Or turn it off, for the whole machine:\n  \
         sudo sysctl kernel.numa_balancing=0",
    )
}

fn strace() -> Diagnosis {
    const ONLY: &str = "Only --source strace needs it.";
    match (live::version(), ptrace::yama_scope()) {
        (Err(_), _) => Limited.of("strace", format!("not installed. {ONLY}\n  sudo {} strace", package_manager().1)),
        (_, Some(3)) => Limited.of("strace", format!("Yama forbids ptrace until the next boot. {ONLY}")),
        (_, Some(1..)) if !privilege::may_ptrace_anything() => Limited.of("strace", format!(
            "Yama lets only root attach it. {ONLY} Either of these helps:\n  sudo sysctl kernel.yama.ptrace_scope=0\n  sudo {}",
            invocation::as_typed()
        )),
        (Ok(version), _) => Good.of("strace", format!("version {version}")),
    }
}
