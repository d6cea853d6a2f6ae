//! The `pgstrace` program.

fn main() -> std::process::ExitCode {
    pgstrace::run()
}
