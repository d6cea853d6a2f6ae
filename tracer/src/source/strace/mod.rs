//! The strace source: a live strace, or a log of one.
//!
//! Text passes through `syntax`, `parse`, `infer` and `books`, in that order. `live` and `log` feed
//! it to the `Pipeline` that joins them.

mod books;
mod infer;
pub mod live;
pub mod log;
mod parse;
pub mod pipeline;
mod syntax;
#[cfg(test)]
mod tests;
