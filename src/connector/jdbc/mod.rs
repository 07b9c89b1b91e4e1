//! The `jdbc` connector: tables in MySQL, MariaDB and PostgreSQL, through native drivers.
//!
//! ```text
//! sink ──▶ transaction ──┐
//! scan ──────────────────┼──▶ database ──▶ client ──▶ dialect ──▶ settings ──▶ address
//! lookup ────────────────┘
//! ```

pub(super) mod address;
mod cache;
pub(super) mod cell;
pub(super) mod client;
mod commits;
mod database;
pub(super) mod dialect;
mod flush;
mod lookup;
mod pending;
pub(super) mod position;
mod scan;
mod server_table;
mod settings;
mod sink;
mod spool;
#[cfg(test)]
mod tests;
mod transaction;
pub(super) mod zone;

pub(super) use self::lookup::dimension;
pub(super) use self::scan::source;
pub(super) use self::sink::sink;
