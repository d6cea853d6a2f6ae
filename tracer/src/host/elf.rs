//! A running program's exported symbols and constant strings. The binary is read, never run.

use std::{cell::Cell, collections::HashMap, fs::File, ops::Range};

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SymbolKind};

use super::{constants::Section, memory::Address, process::HostPid};

/// `AT_ENTRY` in the auxiliary vector.
const ENTRY_POINT: u64 = 9;

/// Limits against a crafted binary, since a sparse file can claim any size. Each is many times what
/// a real PostgreSQL needs.
const MOST_BYTES_READ: u64 = 256 << 20;
const MOST_VARIABLES: usize = 100_000;
const LONGEST_NAME: usize = 100;

pub struct Executable {
    /// Where each exported variable is in the process, and in every child forked from it.
    pub variables: HashMap<String, Address>,
    pub read_only_data: Section,
    /// The address and the size of `.data.rel.ro`, which only the process has filled in.
    pub relocated_data: Option<(Address, u64)>,
}

impl Executable {
    /// Goes through `/proc`, so it is right for a binary that was replaced or is in a container.
    pub fn of(pid: HostPid) -> Result<Self> {
        let cache = ReadCache::new(File::open(pid.path("exe"))?);
        let bytes_left = Cell::new(Some(MOST_BYTES_READ));
        let found = Self::read(pid, LimitedReader(&cache, &bytes_left));
        ensure!(
            bytes_left.get().is_some(),
            "its sections are too large for a program's"
        );
        found
    }

    fn read(pid: HostPid, file: LimitedReader<'_>) -> Result<Self> {
        let elf = object::File::parse(file)?;
        let auxiliary = pid.process()?.auxv()?;
        let entry = auxiliary.get(&ENTRY_POINT).context("no entry point")?;
        let load_bias = entry.wrapping_sub(elf.entry());

        let variables = elf
            .dynamic_symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Data && symbol.is_definition())
            .filter_map(|symbol| {
                let address = Address(symbol.address().wrapping_add(load_bias));
                let name = symbol
                    .name()
                    .ok()
                    .filter(|name| name.len() <= LONGEST_NAME)?;
                Some((name.to_owned(), address))
            })
            .take(MOST_VARIABLES)
            .collect();
        let constants = elf.section_by_name(".rodata").context("no .rodata")?;
        let in_process = |address: u64| Address(address.wrapping_add(load_bias));
        let relocated = elf.section_by_name(".data.rel.ro");
        Ok(Self {
            variables,
            read_only_data: Section {
                start: in_process(constants.address()),
                bytes: constants.data()?.to_vec(),
            },
            relocated_data: relocated.map(|data| (in_process(data.address()), data.size())),
        })
    }
}

/// A file, and how many more bytes may be read from it: `None` once the limit has been exceeded.
#[derive(Clone, Copy)]
struct LimitedReader<'a>(&'a ReadCache<File>, &'a Cell<Option<u64>>);

impl LimitedReader<'_> {
    fn spend(self, bytes: u64) -> Result<(), ()> {
        self.1
            .set(self.1.get().and_then(|left| left.checked_sub(bytes)));
        self.1.get().map(drop).ok_or(())
    }
}

impl<'a> ReadRef<'a> for LimitedReader<'a> {
    fn len(self) -> Result<u64, ()> {
        self.0.len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        self.0.read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        // Roughly the cache's overhead for each string that it keeps.
        self.spend(256)?;
        let text = self.0.read_bytes_at_until(range, delimiter)?;
        self.spend(<[u8]>::len(text) as u64).map(|()| text)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
    };

    use super::*;

    #[test]
    fn a_variable_is_found_in_a_program_whether_it_is_position_independent_or_not() {
        const SOURCE: &str = r#"
            #include <stdio.h>
            int exported = 1;
            int main(void) { printf("%lu\n", (long) &exported); fflush(stdout); return getchar(); }"#;
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("program.c"), SOURCE).unwrap();
        for (flags, is_low) in [(["-fPIE", "-pie"], false), (["-fno-PIE", "-no-pie"], true)] {
            let mut compile = Command::new("cc");
            compile.args(flags).args(["-rdynamic", "-s", "program.c"]);
            assert!(compile.current_dir(&directory).status().unwrap().success());
            let mut program = Command::new(directory.path().join("a.out"));
            let mut child = program
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
            let address = Address(line.unwrap().unwrap().parse().unwrap());
            let found = Executable::of(HostPid(child.id().cast_signed()));
            child.wait().unwrap();
            assert_eq!(found.unwrap().variables["exported"], address);
            assert_eq!(address.0 < 1 << 32, is_low);
        }
    }
}
