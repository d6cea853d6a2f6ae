//! Each architecture's syscall numbers, names and registers.

use std::{
    collections::{BTreeSet, HashMap},
    str::FromStr,
    sync::LazyLock,
};

use anyhow::{Result, bail};
use syscalls::Sysno;

use crate::model::syscall::{Architecture, Syscall};

/// C library functions and other near misses, with the syscall that each makes.
const BETTER_KNOWN_AS: [(&str, &str); 4] = [
    ("posix_fadvise", "fadvise64"),
    ("pread", "pread64"),
    ("pwrite", "pwrite64"),
    ("recv", "recvfrom"),
];

/// Numbers and names, as the kernel and strace spell them. `None` means this machine, when it is
/// neither x86-64 nor arm64.
fn table(architecture: Option<Architecture>) -> Vec<(i32, &'static str)> {
    let of_arm64 = |syscall: syscalls::aarch64::Sysno| match syscall.name() {
        "fstatat" => Some((syscall.id(), "newfstatat")),
        // Only 32-bit machines have these.
        name if name.ends_with("time64") => None,
        name => Some((syscall.id(), name)),
    };
    match architecture {
        Some(Architecture::X86_64) => (syscalls::x86_64::Sysno::iter())
            .map(|syscall| (syscall.id(), syscall.name()))
            .collect(),
        Some(Architecture::Aarch64) => (syscalls::aarch64::Sysno::iter())
            .filter_map(of_arm64)
            .collect(),
        None => Sysno::iter()
            .map(|syscall| (syscall.id(), syscall.name()))
            .collect(),
    }
}

pub fn name_of(number: u16) -> Syscall {
    static NAMES: LazyLock<HashMap<i32, &str>> =
        LazyLock::new(|| table(Architecture::NATIVE).into_iter().collect());
    Syscall(match NAMES.get(&number.into()) {
        Some(&known) => known.to_owned(),
        None => format!("syscall_{number}"),
    })
}

/// Where a call's first four arguments are in `pt_regs`: each is a member, and an offset from it.
pub fn argument_registers(architecture: Architecture) -> [(&'static str, u32); 4] {
    match architecture {
        Architecture::X86_64 => [("di", 0), ("si", 0), ("dx", 0), ("r10", 0)],
        Architecture::Aarch64 => [("regs", 0), ("regs", 8), ("regs", 16), ("regs", 24)],
    }
}

/// The member of `pt_regs` that holds a call's number until it returns.
pub fn number_register(architecture: Architecture) -> &'static str {
    match architecture {
        Architecture::X86_64 => "orig_ax",
        Architecture::Aarch64 => "syscallno",
    }
}

/// Whether a syscall has this name on any architecture that a log may come from.
pub fn exists_anywhere(name: &str) -> bool {
    fn has<T: FromStr>(name: &str) -> bool {
        name.parse::<T>().is_ok()
    }
    let tables: [fn(&str) -> bool; 7] = [
        has::<syscalls::x86_64::Sysno>,
        has::<syscalls::aarch64::Sysno>,
        has::<syscalls::x86::Sysno>,
        has::<syscalls::arm::Sysno>,
        has::<syscalls::powerpc64::Sysno>,
        has::<syscalls::riscv64::Sysno>,
        has::<syscalls::s390x::Sysno>,
    ];
    tables.iter().any(|has| has(name))
}

/// As `parse`, but accepts any architecture's syscalls, since a log may come from another machine.
pub fn parse_foreign(name: &str) -> Result<Syscall> {
    let name = name.trim();
    let name = name.strip_prefix("trace=").unwrap_or(name);
    if exists_anywhere(name) {
        Ok(Syscall(name.into()))
    } else {
        parse(name)
    }
}

/// Accepts only a real syscall, since a typo would otherwise read as a count of zero.
pub fn parse(name: &str) -> Result<Syscall> {
    parse_on(Architecture::NATIVE, name)
}

/// Adds the syscalls of this machine that some C library makes in the place of the chosen ones,
/// after them.
pub fn add_stand_ins(chosen: &mut Vec<Syscall>) {
    let stand_ins = chosen.iter().flat_map(Syscall::stand_ins);
    let native = stand_ins.filter_map(|syscall| parse(&syscall.0).ok());
    let more = BTreeSet::from_iter(native.filter(|syscall| !chosen.contains(syscall)));
    chosen.extend(more);
}

pub fn parse_on(architecture: Option<Architecture>, name: &str) -> Result<Syscall> {
    let name = name.trim();
    let typed = Syscall(name.into());
    let meant = architecture.map_or_else(|| typed.clone(), |architecture| typed.on(architecture));
    let names = table(architecture).into_iter().map(|entry| entry.1);
    if names.clone().any(|known| known == meant.0) {
        return Ok(meant);
    }
    let lower = name.to_lowercase();
    let alias = BETTER_KNOWN_AS.iter().find(|pair| pair.0 == lower);
    let likeness = |other: &&str| (strsim::jaro_winkler(&lower, other) * 1000.0) as u32;
    let nearest = names.max_by_key(likeness);
    match (alias.map(|pair| pair.1)).or(nearest.filter(|known| likeness(known) > 800)) {
        Some(meant) => bail!("unknown syscall {name:?}; did you mean {meant}?"),
        None => bail!("unknown syscall {name:?}; use names from `man 2 syscalls`, such as pread64"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_miss_names_the_real_syscall() {
        for (typed, meant) in [
            ("fadvise", "fadvise64"),
            ("posix_fadvise", "fadvise64"),
            ("pread", "pread64"),
            ("FDATASYNC", "fdatasync"),
            ("fdatasnyc", "fdatasync"),
        ] {
            let message = parse(typed).unwrap_err().to_string();
            assert!(message.ends_with(&format!("mean {meant}?")), "{message}");
        }
        assert!(parse("").is_err());
        assert_eq!(parse("pread64").unwrap().0, "pread64");
    }

    /// arm64 takes its numbers from this header, which every architecture installs.
    #[test]
    fn arm64_has_the_numbers_of_the_kernels_generic_header() {
        let script = "echo '#include <asm-generic/unistd.h>' | cc -E -dM -D__ARCH_WANT_NEW_STAT -";
        let output = std::process::Command::new("sh")
            .args(["-c", script])
            .output();
        let macros = String::from_utf8(output.unwrap().stdout).unwrap();
        let values: HashMap<_, _> = (macros.lines())
            .filter_map(|line| line.strip_prefix("#define ")?.split_once(' '))
            .collect();
        let ours = table(Some(Architecture::Aarch64));
        let mut compared = 0;
        for (name, value) in &values {
            let number = values.get(value).unwrap_or(value).parse::<i32>();
            // A header can be newer than the table, and has a few names that are no syscall's.
            if let (Some(name), Ok(number @ (..244 | 260..=450))) =
                (name.strip_prefix("__NR_"), number)
            {
                assert!(ours.contains(&(number, name)), "{name} is {number}");
                compared += 1;
            }
        }
        assert!(compared > 280, "{compared}");
    }

    #[test]
    fn epoll_wait_means_epoll_pwait_on_arm64_alone() {
        let on = |architecture, name| parse_on(Some(architecture), name).map(|syscall| syscall.0);
        assert_eq!(
            on(Architecture::Aarch64, "epoll_wait").unwrap(),
            "epoll_pwait"
        );
        assert_eq!(
            on(Architecture::X86_64, "epoll_wait").unwrap(),
            "epoll_wait"
        );
        let message = on(Architecture::Aarch64, "unlink").unwrap_err().to_string();
        assert!(message.ends_with("did you mean unlinkat?"), "{message}");
    }

    #[test]
    fn a_stand_in_is_a_syscall_with_the_same_kind_of_work() {
        let kind = |syscall: &Syscall| (syscall.writes(), syscall.polls());
        for (_, name) in table(Some(Architecture::X86_64)) {
            let syscall = Syscall(name.into());
            for stand_in in syscall.stand_ins() {
                assert!(parse_on(Some(Architecture::X86_64), &stand_in.0).is_ok());
                assert!(stand_in.stands_in_for(&syscall) && kind(&stand_in) == kind(&syscall));
            }
        }
    }

    #[test]
    fn arguments_are_where_each_calling_convention_puts_them() {
        // The members of the kernel's two `pt_regs`, each of eight bytes or an array of such.
        let x86_64 = "r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di";
        let offsets = |architecture, members: &str| {
            argument_registers(architecture).map(|(member, distance)| {
                8 * members.split(' ').position(|name| name == member).unwrap() as u32 + distance
            })
        };
        assert_eq!(offsets(Architecture::X86_64, x86_64), [112, 104, 96, 56]);
        assert_eq!(offsets(Architecture::Aarch64, "regs"), [0, 8, 16, 24]);
    }
}
