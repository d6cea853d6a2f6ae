//! What pgstrace knows about PostgreSQL without looking at a server. Nothing here does I/O.

pub mod layout;
pub mod protocol;
pub mod sql;
pub mod title;
pub mod waits;
