//! A program's own scalar and aggregate functions.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::{Accumulator, Volatility, create_udaf};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Session;
use crate::error::{BoxError, Error, Result};
use crate::format::convert::{Converter, StoredAs};
use crate::sql::{Body, UserFunction};
use crate::types::SqlType;

/// The state of an aggregate function for one group. `Default` gives that of no rows.
///
/// Checkpoints and the disk hold it in [postcard](https://postcard.jamesmunns.com)'s encoding, so a
/// job goes on only while its fields stay as they are.
pub trait Aggregate: Default + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Takes the group's next rows, in order of arrival: an array for each parameter, NULLs and all.
    ///
    /// # Errors
    /// Any fails the job.
    fn add(&mut self, arguments: &[ArrayRef]) -> Result<(), BoxError>;

    /// Takes the state of the rows that follow its own.
    fn merge(&mut self, later: Self);

    /// The result so far, as an array of one value.
    fn result(&self) -> ArrayRef;
}

impl Session {
    /// Lets SQL call `function` by `name`, in any case. It hides a built-in function of that name.
    ///
    /// It is given an array for each of its `parameters`, of which it needs at least one, and must
    /// give one of the same length. Equal arguments must give equal results.
    ///
    /// # Errors
    /// If `name` is no plain word, or a type is not one that carries an SQL type.
    pub fn register_function(
        &mut self,
        name: &str,
        parameters: &[DataType],
        returns: DataType,
        function: impl Fn(&[ArrayRef]) -> Result<ArrayRef, BoxError> + Send + Sync + 'static,
    ) -> Result<()> {
        let of = returns.clone();
        let body = move |arguments: &[ArrayRef], rows: usize| {
            checked(function(arguments).map_err(Error::data)?, rows, &of)
        };
        self.register(name, parameters, returns, Body::Scalar(Arc::new(body)))
    }

    /// As [`register_function`](Self::register_function), for GROUP BY, windows and OVER.
    ///
    /// # Errors
    /// As there.
    pub fn register_aggregate<A: Aggregate>(
        &mut self,
        name: &str,
        parameters: &[DataType],
        returns: DataType,
    ) -> Result<()> {
        let about = Arc::new((name.to_uppercase(), returns.clone()));
        let function = create_udaf(
            &format!("user {}", about.0),
            parameters.to_vec(),
            Arc::new(returns.clone()),
            Volatility::Immutable,
            Arc::new(move |_| {
                Ok(Box::new(Adapter::<A> { state: A::default(), about: Arc::clone(&about) }))
            }),
            Arc::new(vec![DataType::Binary]),
        );
        self.register(name, parameters, returns, Body::Aggregate(Arc::new(function)))
    }

    fn register(
        &self,
        name: &str,
        parameters: &[DataType],
        returns: DataType,
        body: Body,
    ) -> Result<()> {
        if parameters.is_empty() {
            return Err(Error::script(format!("the function `{name}` needs a parameter")));
        }
        for of in parameters.iter().chain([&returns]) {
            let carrier = SqlType::from_arrow(of).map(|sql| sql.to_arrow());
            if carrier.as_ref() != Some(of) {
                let error = Error::script(format!("`{name}` cannot have the type {of}"));
                return Err(carrier
                    .map(|it| format!("use {it}"))
                    .into_iter()
                    .fold(error, Error::with_help));
            }
        }
        self.functions
            .register(name, UserFunction { parameters: parameters.to_vec(), returns, body })
    }
}

/// What a function gave, if it is a value of its declared type for each of `rows`.
fn checked(values: ArrayRef, rows: usize, of: &DataType) -> Result<ArrayRef> {
    if values.len() != rows {
        return Err(Error::data(format!("it gave {} values, and not {rows}", values.len())));
    }
    Converter::new(StoredAs::Typed)
        .convert(&values, of)
        .map_err(|it| it.within("result").into_error())
}

struct Adapter<A> {
    state: A,
    /// The function's name, and the type of its result.
    about: Arc<(String, DataType)>,
}

impl<A> Adapter<A> {
    fn failed(&self, cause: impl fmt::Display) -> Error {
        Error::data(format!("cannot compute {}: {cause}", self.about.0))
    }
}

impl<A: Aggregate> Accumulator for Adapter<A> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        Ok(self.state.add(values).map_err(|error| self.failed(error))?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        for bytes in states[0].as_binary::<i32>().iter().flatten() {
            let later = postcard::from_bytes(bytes);
            self.state.merge(
                later.map_err(|it| self.failed(format_args!("its state is unreadable: {it}")))?,
            );
        }
        Ok(())
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        let bytes = postcard::to_stdvec(&self.state).map_err(|error| self.failed(error))?;
        Ok(vec![ScalarValue::Binary(Some(bytes))])
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        let result = checked(self.state.result(), 1, &self.about.1);
        ScalarValue::try_from_array(&result.map_err(|error| self.failed(error))?, 0)
    }

    /// Only the fixed part: measuring the rest would take a pass over it for each batch.
    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

impl<A> fmt::Debug for Adapter<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.about.0)
    }
}
