//! How a topic lists its functions for the registry.

use crate::error::Result;
use crate::sql::expr::call::{Call, Typed};

/// Checks a call's arguments and gives the expression that computes it.
pub(in crate::sql::expr) type Binder = fn(Call) -> Result<Typed>;

/// The functions of one topic, by name.
pub(super) type FunctionTable = &'static [(&'static str, Binder)];
