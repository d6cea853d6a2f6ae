//! This architecture's syscall numbers and names.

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
