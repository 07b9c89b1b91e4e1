//! A script's text, parsed into statements.

mod alter;
mod call;
mod command;
mod context;
mod like;
mod script;
mod set;
mod show;
mod table;
#[cfg(test)]
mod tests;

#[cfg(feature = "ballista")]
pub(crate) use self::script::parse_one;
pub(crate) use self::script::{Parsed, Unparsed, parse_script};
