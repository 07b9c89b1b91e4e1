//! Functions that mean something to the planner, beyond any value that they have.

use std::sync::Arc;

use arrow::array::{AsArray, TimestampMillisecondArray};
use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{Result, ScalarValue, internal_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use crate::stream::ArrivalColumn;
use crate::time::{Bound, TimeOptions, Watermark, WindowKind};

/// The kinds of window that GROUP BY takes.
pub(super) const GROUP_WINDOWS: [WindowKind; 3] =
    [WindowKind::Tumble, WindowKind::Hop, WindowKind::Session];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Marker {
    /// A bound of a group window, with that window's arguments.
    Bound(WindowKind, Bound),
    /// The clock. A column of it is a time attribute.
    ProcessingTime,
    /// A row's watermark on arrival. It is evaluated with the arrival column as a second argument.
    CurrentWatermark,
    /// Always true. In a WHERE, it gives the GROUP BY above a TTL of so many milliseconds. With the
    /// name of a table as a second argument, it gives that to the table's rows in a join.
    StateTtl,
    /// Always true. In the ON of a join, it has the time after `FOR SYSTEM_TIME AS OF`.
    AsOf,
}

impl Marker {
    pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
        let bounds = GROUP_WINDOWS.map(|kind| Bound::ALL.map(|bound| Self::Bound(kind, bound)));
        let others = [Self::ProcessingTime, Self::CurrentWatermark, Self::StateTtl, Self::AsOf];
        bounds.into_iter().flatten().chain(others).map(|marker| {
            let signature = match marker {
                Self::ProcessingTime => Signature::nullary(Volatility::Volatile),
                Self::CurrentWatermark => Signature::variadic_any(Volatility::Volatile),
                Self::Bound(..) | Self::StateTtl | Self::AsOf => {
                    Signature::variadic_any(Volatility::Immutable)
                }
            };
            ScalarUDF::from(Function { marker, name: marker.name(), signature })
        })
    }

    /// A name that begins with `$` is not for people to write.
    pub(super) fn name(self) -> String {
        match self {
            Self::Bound(kind, bound) => format!("${}_{}", kind.name().to_lowercase(), bound.name()),
            Self::ProcessingTime => "proctime".into(),
            Self::CurrentWatermark => "current_watermark".into(),
            Self::StateTtl => "$state_ttl".into(),
            Self::AsOf => "$as_of".into(),
        }
    }

    /// The marker that `expr` calls, and its arguments.
    pub(super) fn of(expr: &Expr) -> Option<(Self, &[Expr])> {
        match expr {
            Expr::Alias(alias) => Self::of(&alias.expr),
            Expr::ScalarFunction(call) => {
                Some((call.func.inner().downcast_ref::<Function>()?.marker, &call.args))
            }
            _ => None,
        }
    }

    pub(super) fn is_called_by(self, expr: &Expr) -> bool {
        Self::of(expr).is_some_and(|(marker, _)| marker == self)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    marker: Marker,
    name: String,
    signature: Signature,
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("`return_field_from_args` is called in its place")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let zone = match (self.marker, args.arg_fields.first().map(|field| field.data_type())) {
            (Marker::StateTtl | Marker::AsOf, _) => {
                return Ok(Arc::new(Field::new(&self.name, DataType::Boolean, false)));
            }
            (Marker::ProcessingTime, _) => Some("UTC".into()),
            (
                Marker::Bound(_, Bound::Time) | Marker::CurrentWatermark,
                Some(DataType::Timestamp(_, zone)),
            ) => zone.clone(),
            _ => None,
        };
        let of = DataType::Timestamp(TimeUnit::Millisecond, zone);
        Ok(Arc::new(Field::new(&self.name, of, self.marker == Marker::CurrentWatermark)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match (self.marker, args.args.as_slice()) {
            (Marker::StateTtl | Marker::AsOf, _) => Ok(ScalarValue::from(true).into()),
            (Marker::ProcessingTime, _) => {
                let now_ms = TimeOptions::of(&args.config_options).clock.now_ms();
                Ok(ScalarValue::TimestampMillisecond(Some(now_ms), Some("UTC".into())).into())
            }
            (Marker::CurrentWatermark, [_, ColumnarValue::Array(marks)])
                if marks.as_struct_opt().is_some() =>
            {
                let marks = ArrivalColumn::of(marks).watermarks;
                let has_moved = |mark: Option<i64>| mark.filter(|mark| *mark > Watermark::START.0);
                let marks: TimestampMillisecondArray = marks.iter().map(has_moved).collect();
                Ok(ColumnarValue::Array(Arc::new(marks.with_data_type(args.return_type().clone()))))
            }
            (Marker::CurrentWatermark, _) => {
                plan_err!("CURRENT_WATERMARK can stand only in the SELECT or WHERE over a stream")
            }
            (Marker::Bound(kind, _), _) => {
                plan_err!("a bound of {0} can stand only beside GROUP BY {0}(…)", kind.name())
            }
        }
    }
}
