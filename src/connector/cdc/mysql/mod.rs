//! MySQL and MariaDB.
//!
//! ```text
//! binlog ──▶ follow ──▶ history ──▶ statement     what the log says, and what that means
//!    │          └─────▶ rows ──▶ cell, json       rows, from bytes
//!    └─────▶ view, start ──▶ describe, status     where in the log a view or a job is
//! ```

mod binlog;
mod cell;
mod describe;
mod follow;
mod history;
mod json;
mod rows;
mod server;
mod start;
mod statement;
mod status;
#[cfg(test)]
mod tests;
mod tokens;
mod transaction;
mod view;

pub(super) use self::server::MySql;
