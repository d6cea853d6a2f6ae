//! Debian's Linux 6.1, booted once under qemu. `init.sh` runs the workloads there, and these tests
//! compare the reports with what the guest's server and kernel counted.

mod counts;
mod disk;
mod guest;
mod machine;
mod stacks;
#[path = "../support/mod.rs"]
mod support;
