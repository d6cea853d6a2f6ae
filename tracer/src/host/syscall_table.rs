//! This architecture's syscall numbers and names.

use std::str::FromStr;

use anyhow::{Result, bail};
use syscalls::Sysno;

use crate::model::syscall::Syscall;

/// C library functions and other near misses, with the syscall that each makes.
const BETTER_KNOWN_AS: [(&str, &str); 4] = [
    ("posix_fadvise", "fadvise64"),
    ("pread", "pread64"),
    ("pwrite", "pwrite64"),
    ("recv", "recvfrom"),
];

pub fn name_of(number: u16) -> Syscall {
    Syscall(match Sysno::new(number.into()) {
        Some(known) => known.name().to_owned(),
        None => format!("syscall_{number}"),
    })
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

/// For a log, which may be from another architecture.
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
    let name = name.trim();
    if let Ok(known) = name.parse::<Sysno>() {
        return Ok(Syscall(known.name().to_owned()));
    }
    let lower = name.to_lowercase();
    let alias = BETTER_KNOWN_AS.iter().find(|pair| pair.0 == lower);
    let likeness = |other: &&str| (strsim::jaro_winkler(&lower, other) * 1000.0) as u32;
    let nearest = Sysno::iter().map(|it| it.name()).max_by_key(likeness);
    match (alias.map(|pair| pair.1)).or(nearest.filter(|it| likeness(it) > 800)) {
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
}
