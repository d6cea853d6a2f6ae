//! The machines that servers run on, the faults that they have, and the packages that get there.

mod containers;
mod doctor;
mod faults;
mod hostile;
mod installations;
mod losses;
mod packages;
mod privileges;
mod restarts;
#[path = "../support/mod.rs"]
mod support;
