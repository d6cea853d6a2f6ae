//! What pgstrace knows about PostgreSQL.

pub mod activity;
pub mod discovery;
pub mod glimpse;
pub mod inquiry;
pub mod internals;
pub mod layout;
pub mod protocol;
mod psql;
pub mod server;
mod settings;
pub mod sql;
pub mod title;
mod validate;
mod variables;
pub mod vigil;
pub mod volumes;
pub mod waits;
