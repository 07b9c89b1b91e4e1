//! The integration tests, in one binary because each takes long to link.

mod aggregates;
mod backlog;
#[cfg(unix)]
mod bad_clock;
mod cdc_formats;
mod cdc_options;
mod changelog;
#[cfg(unix)]
mod check;
mod checkpoints;
mod cli;
mod clock;
#[cfg(feature = "ballista")]
mod cluster;
mod conformance;
mod connectors;
mod datagen;
#[cfg(unix)]
mod dropped;
mod examples;
mod files;
mod guards;
mod insert;
mod large_state;
#[cfg(unix)]
mod late_joins;
mod library;
mod like;
mod limits;
mod live;
mod lookup;
mod manual;
mod memory;
mod messages;
mod metadata;
mod model;
mod on_conflict;
mod optimizer;
mod paimon;
mod parquet_time;
mod property;
mod redeploy;
mod retractions;
#[cfg(unix)]
mod running;
mod sandbox;
mod secrets;
mod set_clock;
mod several_inputs;
mod shared_table;
mod shell;
mod statement_set;
mod statements;
mod stream_joins;
mod subqueries;
mod time;
mod unnest;
mod unsorted;
mod zone;
