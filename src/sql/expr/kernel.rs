//! The one DataFusion function behind all of ours: a closure over arrays, with a fixed type.

use std::fmt;
use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

use super::rows::ArgumentRows;
use super::site::Site;
use super::time::Zone;
use crate::error::Result;

type Run = dyn Fn(&ArgumentRows) -> Result<ArrayRef> + Send + Sync;

pub(super) struct Kernel {
    name: String,
    returns: DataType,
    signature: Signature,
    site: Site,
    run: Box<Run>,
}

impl Kernel {
    pub(super) fn new(
        name: &str,
        returns: DataType,
        volatility: Volatility,
        site: Site,
        run: impl Fn(&ArgumentRows) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let signature = Signature::user_defined(volatility);
        Self { name: name.to_owned(), returns, signature, site, run: Box::new(run) }
    }

    /// The kernel at the root of `expr`, if there is one.
    pub(super) fn of(expr: &Expr) -> Option<&Self> {
        let Expr::ScalarFunction(function) = expr else { return None };
        function.func.inner().downcast_ref()
    }

    pub(super) fn is(&self, name: &str) -> bool {
        self.name == name
    }

    pub(super) fn returns(&self) -> &DataType {
        &self.returns
    }

    /// The value for one row of literals, in UTC.
    pub(super) fn evaluate(&self, args: &[&ScalarValue]) -> Result<ScalarValue> {
        let arrays = args.iter().map(|arg| arg.to_array()).collect::<Result<Vec<_>, _>>()?;
        Ok(ScalarValue::try_from_array(&(self.run)(&ArgumentRows::new(&arrays, 1, Zone::UTC))?, 0)?)
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>, DataFusionError> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        let is_constant = call.number_rows > 0
            && self.signature.volatility != Volatility::Volatile
            && call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let arrays = call.args.into_iter().map(|arg| match arg {
            ColumnarValue::Array(array) => Ok(array),
            ColumnarValue::Scalar(value) => value.to_array_of_size(call.number_rows.min(1)),
        });
        let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        let zone = call.config_options.execution.time_zone.as_deref();
        let zone = zone.map_or(Ok(Zone::UTC), Zone::parse)?;
        let rows = ArgumentRows::new(&arrays, if is_constant { 1 } else { call.number_rows }, zone);
        let result = (self.run)(&rows).map_err(|error| self.site.blame(error))?;
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

/// The site is left out, so that an expression in SELECT matches its twin in GROUP BY.
impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.returns == other.returns
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.name, self.returns)
    }
}
