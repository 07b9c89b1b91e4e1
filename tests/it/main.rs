//! The integration tests, in one binary because each takes long to link.

mod backlog;
mod changelog;
mod checkpoints;
mod cli;
mod conformance;
mod datagen;
mod examples;
mod files;
mod insert;
mod like;
mod lookup;
mod memory;
mod messages;
mod metadata;
mod model;
mod paimon;
mod property;
#[cfg(unix)]
mod running;
mod sandbox;
mod statement_set;
mod statements;
mod time;
mod unnest;
mod zone;
