//! Failed calls, counted by their error.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

/// An error's number on x86-64 and arm64. A log from elsewhere is translated to it by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Errno(pub u16);

impl Errno {
    pub fn name(self) -> &'static str {
        syscalls::Errno::new(self.0.into())
            .name()
            .unwrap_or("unknown")
    }

    /// Whether it is in a list of names separated by spaces.
    pub fn is_among(self, names: &str) -> bool {
        names.split(' ').any(|name| name == self.name())
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Errnos(BTreeMap<Errno, u64>);

impl Errnos {
    pub fn add(&mut self, errno: Errno, count: u64) {
        let sum = self.0.entry(errno).or_default();
        *sum = sum.saturating_add(count);
    }

    pub fn add_all(&mut self, other: &Self) {
        other
            .iter()
            .for_each(|(errno, count)| self.add(errno, count));
    }

    pub fn iter(&self) -> impl Iterator<Item = (Errno, u64)> {
        self.0.iter().map(|(&errno, &count)| (errno, count))
    }

    pub fn total(&self) -> u64 {
        self.0
            .values()
            .fold(0, |sum, &count| sum.saturating_add(count))
    }

    /// Numbers without a name are summed under one.
    pub fn by_name(&self) -> BTreeMap<&'static str, u64> {
        let mut named = BTreeMap::<_, u64>::new();
        for (errno, count) in self.iter() {
            let sum = named.entry(errno.name()).or_default();
            *sum = sum.saturating_add(count);
        }
        named
    }
}
