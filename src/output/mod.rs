//! Printing the rows of a query: as a table for people, or as CSV or JSON.

mod encoder;
mod grid;

pub use self::encoder::{Format, RowEncoder};
