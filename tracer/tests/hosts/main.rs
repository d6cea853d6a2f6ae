//! Containers, privileges, faults, restarts, `doctor`, and the ways of installing pgstrace.

mod containers;
mod doctor;
mod faults;
mod hostile;
mod installations;
mod losses;
mod musl;
mod packages;
mod preemption;
mod privileges;
mod probe_log;
mod restarts;
#[path = "../support/mod.rs"]
mod support;
mod timeouts;
mod unmapped;
