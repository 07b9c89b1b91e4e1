//! PostgreSQL, through a replication slot with the built-in plug-in `pgoutput`.
//!
//! ```text
//! server ──▶ follow ──▶ history, pgoutput, replication     the log
//!    └─────▶ slot, publication ──▶ describe ──▶ client         what it needs in the database
//! ```

mod client;
mod describe;
mod follow;
mod history;
mod login;
mod pgoutput;
mod publication;
mod replication;
mod server;
mod slot;

pub(super) use self::replication::Confirmations;
pub(super) use self::server::Postgres;
