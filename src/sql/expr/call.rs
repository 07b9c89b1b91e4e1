//! A call that waits to be bound, and what a binder can make of it.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef};
use chrono::NaiveDateTime;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Cast, Expr, ScalarUDF, Volatility};

use super::kernel::Kernel;
use super::rows::{ArgumentRows, Cell, Row};
use super::site::Site;
use crate::error::{Error, Result};
use crate::types::{SqlType, type_name};

/// A bound expression.
#[derive(Debug, Clone)]
pub(super) struct Typed {
    pub(super) expr: Expr,
    pub(super) of: DataType,
}

impl Typed {
    pub(super) fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self { of: value.data_type(), expr: Expr::Literal(value, None) }
    }

    pub(super) fn boolean(expr: Expr) -> Self {
        Self { expr, of: DataType::Boolean }
    }

    pub(super) fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    /// Arrow's cast, for conversions that can neither fail nor round otherwise than Flink's.
    pub(super) fn arrow_cast(self, to: &DataType) -> Self {
        if self.of == *to {
            return self;
        }
        match self.constant().and_then(|value| value.cast_to(to).ok()) {
            Some(value) => Self::literal(value),
            None => {
                let expr = Expr::Cast(Cast::new(Box::new(self.expr), to.clone()));
                Self { expr, of: to.clone() }
            }
        }
    }

    /// The value of a kernel whose arguments are all literals. It must not depend on the zone.
    pub(super) fn evaluate(&self) -> Option<Result<Self>> {
        let Expr::ScalarFunction(function) = &self.expr else { return None };
        let args = function.args.iter().map(Expr::as_literal).collect::<Option<Vec<_>>>()?;
        Some(Kernel::of(&self.expr)?.evaluate(&args).map(Self::literal))
    }

    /// A literal, if [`Self::evaluate`] gives one. An error waits until a row meets it.
    pub(super) fn folded(self) -> Self {
        self.evaluate().and_then(Result::ok).unwrap_or(self)
    }
}

/// What a function accepts as an argument.
#[derive(Debug, Clone, Copy)]
pub(super) enum Param {
    Text,
    /// BYTES, or a string as its UTF-8.
    Bytes,
    Boolean,
    /// Any integer, widened to BIGINT.
    Integer,
    /// Any number, as a DOUBLE.
    Double,
    /// Any number, as it is.
    Number,
    /// A TIMESTAMP or TIMESTAMP_LTZ.
    Timestamp,
    /// Those, a DATE or a TIME.
    Temporal,
    Array,
    Map,
    Any,
}

impl Param {
    fn name(self) -> &'static str {
        match self {
            Self::Text => "STRING",
            Self::Bytes => "STRING or BYTES",
            Self::Boolean => "BOOLEAN",
            Self::Integer => "integer",
            Self::Double | Self::Number => "number",
            Self::Timestamp => "TIMESTAMP",
            Self::Temporal => "date or time",
            Self::Array => "ARRAY",
            Self::Map => "MAP",
            Self::Any => "value",
        }
    }

    pub(super) fn accepts(self, of: &DataType) -> bool {
        self.accept(of).is_some()
    }

    /// The type in which an argument of type `of` is passed, if it is accepted.
    fn accept(self, of: &DataType) -> Option<DataType> {
        use DataType as T;
        match (self, of) {
            (Self::Text | Self::Bytes, T::Utf8 | T::Null) => Some(T::Utf8),
            (Self::Boolean, T::Boolean | T::Null) => Some(T::Boolean),
            (Self::Integer, _) if of.is_integer() || of.is_null() => Some(T::Int64),
            (Self::Double, _) if of.is_numeric() || of.is_null() => Some(T::Float64),
            (Self::Number, _) if of.is_numeric() => Some(of.clone()),
            (Self::Timestamp | Self::Temporal, T::Timestamp(..))
            | (Self::Temporal, T::Date32 | T::Time32(_))
            | (Self::Bytes, T::Binary)
            | (Self::Array, T::List(_))
            | (Self::Map, T::Map(..))
            | (Self::Any, _) => Some(of.clone()),
            _ => None,
        }
    }
}

pub(super) struct Call<'a> {
    pub(super) name: &'a str,
    pub(super) args: Vec<Typed>,
    pub(super) site: &'a Site,
    /// For an aggregate: an expression that holds its DISTINCT, FILTER and OVER.
    pub(super) clauses: Option<Expr>,
}

impl<'a> Call<'a> {
    pub(super) fn new(name: &'a str, args: Vec<Typed>, site: &'a Site) -> Self {
        Self { name, args, site, clauses: None }
    }

    /// Checks the arguments, and converts each as its parameter asks.
    pub(super) fn takes(self, params: &[Param]) -> Result<Self> {
        self.takes_optional(params, &[])
    }

    pub(super) fn takes_optional(self, required: &[Param], optional: &[Param]) -> Result<Self> {
        let params = || required.iter().chain(optional).copied();
        let fits = (required.len()..=params().count()).contains(&self.args.len());
        self.convert(fits, params(), || {
            let optional = optional.iter().map(|param| format!("[{}]", param.name()));
            let names = required.iter().map(|param| param.name().to_owned()).chain(optional);
            names.collect::<Vec<_>>().join(", ")
        })
    }

    /// Like [`Self::takes`], for at least `least` arguments of one kind.
    pub(super) fn takes_many(self, param: Param, least: usize) -> Result<Self> {
        let fits = self.args.len() >= least;
        self.convert(fits, std::iter::repeat(param), || {
            format!("{}…", format!("{}, ", param.name()).repeat(least))
        })
    }

    fn convert(
        mut self,
        count_fits: bool,
        params: impl Iterator<Item = Param>,
        expected: impl Fn() -> String,
    ) -> Result<Self> {
        let types = self.args.iter().zip(params).map(|(arg, param)| param.accept(&arg.of));
        let Some(types) = types.collect::<Option<Vec<_>>>().filter(|_| count_fits) else {
            return Err(self.mismatch(&expected()));
        };
        let args = std::mem::take(&mut self.args).into_iter().zip(types);
        self.args = args.map(|(arg, to)| arg.coerce(&to, self.site)).collect::<Result<_>>()?;
        Ok(self)
    }

    pub(super) fn mismatch(&self, expected: &str) -> Error {
        let found: Vec<_> = self.args.iter().map(|arg| sql_name(&arg.of)).collect();
        let name = self.name.to_uppercase();
        Error::script(format!("{name} takes ({expected}), not ({})", found.join(", ")))
    }

    /// The arguments, of which there must be `N`.
    pub(super) fn into_args<const N: usize>(self) -> Result<[Typed; N]> {
        let error = self.mismatch(&["value"; N].join(", "));
        self.args.try_into().map_err(|_| error)
    }

    pub(super) fn type_of(&self, index: usize) -> DataType {
        self.args.get(index).map_or(DataType::Null, |arg| arg.of.clone())
    }

    pub(super) fn constant(&self, index: usize) -> Option<&ScalarValue> {
        self.args.get(index)?.constant()
    }

    pub(super) fn constant_text(&self, index: usize) -> Result<&str> {
        let text = self.constant(index).and_then(|value| value.try_as_str().flatten());
        text.ok_or_else(|| self.not_constant(index))
    }

    /// An argument that [`Param::Integer`] has accepted, if it is a literal.
    pub(super) fn constant_integer(&self, index: usize) -> Option<i64> {
        match self.constant(index)? {
            ScalarValue::Int64(value) => *value,
            _ => None,
        }
    }

    pub(super) fn not_constant(&self, index: usize) -> Error {
        Error::unsupported(format!("argument {} of {} must be a literal", index + 1, self.name))
    }

    /// Supplies the argument at `index`, if the call ends just before it.
    pub(super) fn or_default(mut self, index: usize, value: impl Into<ScalarValue>) -> Self {
        if self.args.len() == index {
            self.args.push(Typed::literal(value));
        }
        self
    }

    /// Binds to a function of DataFusion's that behaves as Flink's does.
    pub(super) fn stock(self, function: Arc<ScalarUDF>, of: DataType) -> Result<Typed> {
        Ok(Typed { expr: function.call(self.args.into_iter().map(|arg| arg.expr).collect()), of })
    }

    /// Binds to a function of whole arrays.
    ///
    /// Two kernels count as the same if their names, types and arguments are, so `run` may depend
    /// on nothing else.
    pub(super) fn kernel(
        self,
        of: DataType,
        run: impl Fn(&ArgumentRows) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Typed> {
        self.bind(of, Volatility::Immutable, run)
    }

    /// Binds to a function that may give another value each time, and is never folded.
    pub(super) fn volatile(
        self,
        of: DataType,
        run: impl Fn(&ArgumentRows) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Typed> {
        self.bind(of, Volatility::Volatile, run)
    }

    fn bind(
        self,
        of: DataType,
        volatility: Volatility,
        run: impl Fn(&ArgumentRows) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Result<Typed> {
        let kernel = Kernel::new(self.name, of.clone(), volatility, self.site.clone(), run);
        self.stock(Arc::new(kernel.into()), of)
    }

    /// Binds to a function of one row that returns a number.
    pub(super) fn number<T: ArrowPrimitiveType>(
        self,
        each: impl Fn(Row) -> Cell<T::Native> + Send + Sync + 'static,
    ) -> Result<Typed> {
        self.kernel(T::DATA_TYPE, move |rows| Ok(Arc::new(rows.numbers::<T>(&each)?)))
    }

    /// Binds to a function of one row that appends its result to an empty string.
    pub(super) fn text(
        self,
        each: impl Fn(Row, &mut String) -> Cell<()> + Send + Sync + 'static,
    ) -> Result<Typed> {
        self.kernel(DataType::Utf8, move |rows| rows.texts(&each))
    }

    /// Like [`Self::text`], for BYTES.
    pub(super) fn bytes(
        self,
        each: impl Fn(Row, &mut Vec<u8>) -> Cell<()> + Send + Sync + 'static,
    ) -> Result<Typed> {
        self.kernel(DataType::Binary, move |rows| rows.bytes(&each))
    }

    /// Binds to a function of one row that returns a part of an argument.
    pub(super) fn slice(
        self,
        each: impl for<'r> Fn(Row<'r>) -> Cell<&'r str> + Send + Sync + 'static,
    ) -> Result<Typed> {
        self.text(move |row, out| each(row).map(|part| out.push_str(part)))
    }

    pub(super) fn predicate(
        self,
        each: impl Fn(Row) -> Cell<bool> + Send + Sync + 'static,
    ) -> Result<Typed> {
        self.kernel(DataType::Boolean, move |rows| rows.booleans(&each))
    }

    /// Binds to a function of one row that returns a time as it is stored: UTC for an instant.
    pub(super) fn time(
        self,
        of: DataType,
        each: impl Fn(Row) -> Cell<NaiveDateTime> + Send + Sync + 'static,
    ) -> Result<Typed> {
        self.kernel(of.clone(), move |rows| rows.times(&of, &each))
    }
}

/// What messages call the type of an expression, which need not be a type that a column can have.
pub(super) fn sql_name(of: &DataType) -> String {
    match of {
        DataType::Null => "NULL".to_owned(),
        DataType::Interval(_) => "INTERVAL".to_owned(),
        _ if SqlType::from_arrow(of).is_some() => type_name(of),
        DataType::List(item) => format!("ARRAY<{}>", sql_name(item.data_type())),
        DataType::Map(entry, _) if let DataType::Struct(halves) = entry.data_type() => {
            let halves: Vec<_> = halves.iter().map(|half| sql_name(half.data_type())).collect();
            format!("MAP<{}>", halves.join(", "))
        }
        DataType::Struct(fields) => {
            let field = |it: &FieldRef| format!("`{}` {}", it.name(), sql_name(it.data_type()));
            format!("ROW<{}>", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        _ => type_name(of),
    }
}
