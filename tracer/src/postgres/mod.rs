//! What pgstrace knows about PostgreSQL.

pub mod activity;
pub mod discovery;
pub mod inquiry;
pub mod layout;
mod psql;
pub mod server;
mod settings;
pub mod sql;
mod validate;
pub mod volumes;
pub mod waits;
