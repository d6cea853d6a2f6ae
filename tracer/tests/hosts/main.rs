//! Containers, privileges, faults, restarts, `doctor`, and the ways of installing pgstrace.

mod containers;
mod doctor;
mod faults;
mod hostile;
mod installations;
mod losses;
mod packages;
mod privileges;
mod probe_log;
mod restarts;
#[path = "../support/mod.rs"]
mod support;
