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
    let may_load = is_fit(&found);
    found.extend(server::examine(directory, pids, may_load));
    found
}

pub fn is_fit(found: &[Diagnosis]) -> bool {
    found.iter().all(|it| it.health != Health::Broken)
}
