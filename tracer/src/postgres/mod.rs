//! What pgstrace knows about PostgreSQL.

pub mod activity;
pub mod discovery;
pub mod layout;
pub mod server;
mod settings;
pub mod sql;
mod validate;
