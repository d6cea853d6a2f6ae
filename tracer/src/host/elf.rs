//! A running program's exported symbols and constant strings. The binary is read, never run.

use std::{collections::HashMap, fs::File};

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, SymbolKind};

use super::{memory::Address, process::HostPid};

/// `AT_ENTRY` in the auxiliary vector.
const ENTRY_POINT: u64 = 9;

pub struct Executable {
    /// Where each exported variable is in the process, and in every child forked from it.
    pub variables: HashMap<String, Address>,
    pub read_only_data: Vec<u8>,
}

impl Executable {
    /// Goes through `/proc`, so it is right for a binary that was replaced or is in a container.
    pub fn of(pid: HostPid) -> Result<Self> {
        let cache = ReadCache::new(File::open(pid.path("exe"))?);
        let elf = object::File::parse(&cache)?;
        let auxiliary = pid.process()?.auxv()?;
        let entry = auxiliary.get(&ENTRY_POINT).context("no entry point")?;
        let bias = entry.wrapping_sub(elf.entry());

        let variables = elf
            .dynamic_symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.is_definition())
            .filter_map(|symbol| {
                let address = Address(symbol.address().wrapping_add(bias));
                Some((symbol.name().ok()?.to_owned(), address))
            })
            .collect();
        let constants = elf.section_by_name(".rodata").context("no .rodata")?;
        Ok(Self {
            variables,
            read_only_data: constants.data()?.to_vec(),
        })
    }
}
