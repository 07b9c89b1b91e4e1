//! The functions that a program has registered with its session.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::logical_expr::AggregateUDF;
use parking_lot::RwLock;

use super::{Kind, aggregate};
use crate::error::{Error, Result};
use crate::sql::expr::Assignment;
use crate::sql::expr::call::{Call, Typed, sql_name};

/// Gives a value for each of so many rows.
pub(crate) type ScalarBody = dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Body {
    Scalar(Arc<ScalarBody>),
    Aggregate(Arc<AggregateUDF>),
}

#[derive(Clone)]
pub(crate) struct UserFunction {
    pub(crate) parameters: Vec<DataType>,
    pub(crate) returns: DataType,
    pub(crate) body: Body,
}

/// By their names in capitals. Its clones share them.
#[derive(Clone, Default)]
pub(crate) struct Functions(Arc<RwLock<BTreeMap<String, UserFunction>>>);

impl Functions {
    pub(crate) fn register(&self, name: &str, function: UserFunction) -> Result<()> {
        let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word {
            return Err(Error::script(format!("{name:?} cannot name a function"))
                .with_help("use a letter, and then letters, digits and `_`"));
        }
        self.0.write().insert(name.to_uppercase(), function);
        Ok(())
    }

    /// Those that are built in too, in order.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = super::names().map(str::to_owned).collect();
        names.extend(self.0.read().keys().cloned());
        names.sort();
        names.dedup();
        names
    }

    /// What a script means by a name in capitals. A program's function hides one that is built in,
    /// so that a later release can gain any.
    pub(in crate::sql::expr) fn kind_of(&self, name: &str) -> Result<(String, Kind)> {
        match self.0.read().get(name) {
            Some(function) => Ok((format!("{PREFIX}{name}"), function.kind())),
            None => Ok((name.to_owned(), super::kind_of(name)?)),
        }
    }

    /// The function, and its own name, for a name that [`Self::kind_of`] gave.
    pub(in crate::sql::expr) fn find<'a>(&self, name: &'a str) -> Option<(&'a str, UserFunction)> {
        let name = name.strip_prefix(PREFIX)?;
        Some((name, self.0.read().get(name)?.clone()))
    }
}

/// Tells a program's functions from ours, which the rewriting of operators calls by name.
const PREFIX: &str = "user ";

impl fmt::Debug for Functions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.read().keys()).finish()
    }
}

impl UserFunction {
    pub(in crate::sql::expr) fn kind(&self) -> Kind {
        if matches!(self.body, Body::Scalar(_)) { Kind::Scalar } else { Kind::Aggregate }
    }

    /// An argument is converted as it would be for a column of the parameter's type.
    pub(in crate::sql::expr) fn bind(self, mut call: Call) -> Result<Typed> {
        let fits = |(arg, to): (&Typed, &DataType)| Assignment::new(&arg.of, call.name, to).is_ok();
        if call.args.len() != self.parameters.len()
            || !call.args.iter().zip(&self.parameters).all(fits)
        {
            return Err(
                call.mismatch(&Vec::from_iter(self.parameters.iter().map(sql_name)).join(", "))
            );
        }
        let args = std::mem::take(&mut call.args).into_iter().zip(&self.parameters);
        call.args = args.map(|(arg, to)| arg.cast(to, call.site)).collect::<Result<_>>()?;
        match self.body {
            Body::Aggregate(function) => aggregate::apply(call, function, self.returns),
            Body::Scalar(body) => {
                let name = format!("{PREFIX}{}", call.name);
                let call = Call::new(&name, call.args, call.site);
                call.kernel(self.returns, move |rows| body(&rows.columns()?, rows.len()))
            }
        }
    }
}
