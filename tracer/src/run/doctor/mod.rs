//! Checks all that a trace depends on, and says how to mend what is wrong.

mod machine;
mod server;

use std::path::Path;

use crate::{
    host::process::HostPid,
    output::diagnosis::{Diagnosis, Health},
};

pub fn examine(directory: Option<&Path>, pids: &[HostPid]) -> Vec<Diagnosis> {
    let mut found = machine::examine();
    let may_load = can_trace(&found);
    found.extend(server::examine(directory, pids, may_load));
    found
}

pub fn can_trace(found: &[Diagnosis]) -> bool {
    found
        .iter()
        .all(|diagnosis| diagnosis.health != Health::Broken)
}
