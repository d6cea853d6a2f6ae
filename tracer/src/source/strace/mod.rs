//! The strace source: a live strace, or a log of one.
//!
//! Text passes through `syntax`, `parse`, `infer` and `count`, in that order. The `Pipeline` joins
//! those stages, and `live` or `log` feeds it lines. A log's lines pass through `paste` first.

mod count;
mod infer;
pub mod live;
pub mod log;
mod parse;
mod paste;
pub mod pipeline;
mod syntax;
#[cfg(test)]
mod tests;
