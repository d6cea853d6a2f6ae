//! What the kernel says of a process's BPF programs and maps.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use aya::{
    maps::{MapData, MapType},
    programs::{ProgramInfo, loaded_programs},
};

type Fields = BTreeMap<String, String>;

/// The descriptions of the objects that a process has open, by the id in `id_field`.
fn objects(pid: u32, id_field: &str) -> Result<BTreeMap<u32, Fields>> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        // A descriptor may have been closed meanwhile.
        let text = std::fs::read_to_string(entry?.path()).unwrap_or_default();
        let pairs = text.lines().filter_map(|line| line.split_once(':'));
        let fields: Fields = pairs.map(|(a, b)| (a.into(), b.trim().into())).collect();
        if let Some(id) = fields.get(id_field) {
            found.insert(id.parse()?, fields);
        }
    }
    Ok(found)
}

fn programs(pid: u32) -> Result<Vec<ProgramInfo>> {
    let own = objects(pid, "prog_id")?;
    let all = loaded_programs().filter_map(Result::ok);
    Ok(all
        .filter(|program| own.contains_key(&program.id()))
        .collect())
}

/// The maps that a process has open, and those that only its programs still hold.
fn maps(pid: u32) -> Result<Vec<Fields>> {
    let mut opened = Vec::new();
    for program in programs(pid)? {
        for id in program.map_ids()?.unwrap_or_default() {
            opened.push(MapData::from_id(id)?);
        }
    }
    let mut all = objects(pid, "map_id")?;
    all.extend(objects(std::process::id(), "map_id")?);
    Ok(all.into_values().collect())
}

/// Both count only while the kernel's statistics are on.
pub struct Runs {
    /// The runs of the busiest program: one for each syscall on the machine.
    pub syscalls: u64,
    pub time: Duration,
}

pub fn runs(pid: u32) -> Result<Runs> {
    let programs = programs(pid)?;
    Ok(Runs {
        syscalls: programs
            .iter()
            .map(|program| program.run_count())
            .max()
            .unwrap_or(0),
        time: programs.iter().map(|program| program.run_time()).sum(),
    })
}

/// The bytes that a process's maps take, and would on a machine with `cpus` CPUs.
pub fn map_bytes(pid: u32, cpus: u64) -> Result<(u64, u64)> {
    /// The kernel's `struct htab_elem`.
    const ELEMENT_HEAD: u64 = 48;
    let more_cpus = cpus.saturating_sub(aya::util::nr_cpus().map_err(|(_, error)| error)? as u64);
    let (mut here, mut per_cpu) = (0, 0);
    for fields in maps(pid)? {
        let number = |name: &str| fields.get(name).map_or(Ok(0), |value| value.parse::<u64>());
        let (kind, value) = (number("map_type")?, number("value_size")?);
        here += number("memlock")?;
        if kind == MapType::PerCpuArray as u64 {
            per_cpu += number("max_entries")? * value;
        } else if kind == MapType::Hash as u64 {
            // A preallocated hash table keeps a spare element for each CPU.
            per_cpu += ELEMENT_HEAD + number("key_size")? + value;
        }
    }
    Ok((here, here + per_cpu * more_cpus))
}
