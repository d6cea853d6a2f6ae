//! The postmaster's exported variables, by name.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::host::memory::{Address, Memory};

pub(super) struct Variables {
    pub addresses: HashMap<String, Address>,
    pub memory: Memory,
}

impl Variables {
    /// The address of the first of `names` that exists. Some variables differ in name between
    /// versions.
    pub fn address(&self, names: &[&str]) -> Result<Address> {
        let found = names.iter().find_map(|&name| self.addresses.get(name));
        let missing = || format!("its binary does not export {}", names[0]);
        found.copied().with_context(missing)
    }

    pub fn value<T: bytemuck::Pod>(&self, name: &str) -> Option<T> {
        self.memory.read(*self.addresses.get(name)?)
    }

    pub fn required(&self, name: &str) -> Result<u32> {
        let value = self.value(name);
        value.with_context(|| format!("its {name} cannot be read"))
    }
}
