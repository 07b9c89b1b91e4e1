//! A kernel's arguments, and the loops that run a function of one row over them.
//!
//! Arrays are downcast once for a batch, a literal is never repeated to the batch's length, and
//! each loop is compiled for its function. A row costs no allocation and no dynamic call.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder, Datum,
    ListBuilder, NullBufferBuilder, PrimitiveArray, StringArray, StringBuilder, UInt32Array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, Time32MillisecondType, Time32SecondType,
    TimeUnit, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    TimestampSecondType,
};
use chrono::NaiveDateTime;

use super::time::{self, Zone};
use crate::error::{Error, ErrorKind, Result};
use crate::types::type_name;

/// The most text that one column of one batch can hold.
pub(super) const MAX_TEXT_BYTES: usize = i32::MAX as usize;

/// One row's result. Reading a NULL argument with `?` makes the result NULL.
pub(super) type Cell<T> = Result<T, Miss>;

/// Why a row has no value.
#[derive(Debug)]
pub(super) enum Miss {
    Null,
    Failed(Box<Error>),
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

/// Writing to a `String` cannot fail.
impl From<std::fmt::Error> for Miss {
    fn from(error: std::fmt::Error) -> Self {
        Error::new(ErrorKind::Internal, error).into()
    }
}

pub(super) fn settle<T>(cell: Cell<T>) -> Result<Option<T>> {
    match cell {
        Ok(value) => Ok(Some(value)),
        Err(Miss::Null) => Ok(None),
        Err(Miss::Failed(error)) => Err(*error),
    }
}

enum Values<'a> {
    Text(&'a StringArray),
    Bytes(&'a BinaryArray),
    Boolean(&'a BooleanArray),
    Long(&'a [i64]),
    Double(&'a [f64]),
    Decimal(&'a [i128]),
    Interval(&'a [IntervalMonthDayNano]),
    Days(&'a [i32]),
    TimeOfDay(&'a [i32], TimeUnit),
    Timestamp { ticks: &'a [i64], unit: TimeUnit, is_instant: bool },
    Other,
}

pub(super) struct Argument<'a> {
    array: &'a ArrayRef,
    nulls: Option<NullBuffer>,
    /// Turns a row's number into its index: all ones for a column, zero for a literal.
    mask: usize,
    values: Values<'a>,
}

impl<'a> Argument<'a> {
    fn new(array: &'a ArrayRef, rows: usize) -> Self {
        fn slice<T: ArrowPrimitiveType>(array: &ArrayRef) -> &[T::Native] {
            array.as_primitive::<T>().values()
        }
        let values = match array.data_type() {
            DataType::Utf8 => Values::Text(array.as_string()),
            DataType::Binary => Values::Bytes(array.as_binary()),
            DataType::Boolean => Values::Boolean(array.as_boolean()),
            DataType::Int64 => Values::Long(slice::<Int64Type>(array)),
            DataType::Float64 => Values::Double(slice::<Float64Type>(array)),
            DataType::Decimal128(..) => Values::Decimal(slice::<Decimal128Type>(array)),
            DataType::Interval(arrow::datatypes::IntervalUnit::MonthDayNano) => {
                Values::Interval(slice::<IntervalMonthDayNanoType>(array))
            }
            DataType::Date32 => Values::Days(slice::<Date32Type>(array)),
            DataType::Time32(unit @ TimeUnit::Second) => {
                Values::TimeOfDay(slice::<Time32SecondType>(array), *unit)
            }
            DataType::Time32(unit) => {
                Values::TimeOfDay(slice::<Time32MillisecondType>(array), *unit)
            }
            DataType::Timestamp(unit, zone) => {
                let ticks = match unit {
                    TimeUnit::Second => slice::<TimestampSecondType>(array),
                    TimeUnit::Millisecond => slice::<TimestampMillisecondType>(array),
                    TimeUnit::Microsecond => slice::<TimestampMicrosecondType>(array),
                    TimeUnit::Nanosecond => slice::<TimestampNanosecondType>(array),
                };
                Values::Timestamp { ticks, unit: *unit, is_instant: zone.is_some() }
            }
            _ => Values::Other,
        };
        let mask = if array.len() == rows { usize::MAX } else { 0 };
        Self { array, nulls: array.logical_nulls(), mask, values }
    }
}

impl Datum for Argument<'_> {
    fn get(&self) -> (&dyn Array, bool) {
        (self.array.as_ref(), self.mask == 0)
    }
}

pub(super) struct ArgumentRows<'a> {
    args: Vec<Argument<'a>>,
    len: usize,
    pub(super) zone: Zone,
}

impl<'a> ArgumentRows<'a> {
    /// Each array has `len` values, or one that stands for all.
    pub(super) fn new(arrays: &'a [ArrayRef], len: usize, zone: Zone) -> Self {
        Self { args: arrays.iter().map(|array| Argument::new(array, len)).collect(), len, zone }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// An argument for Arrow's kernels that take a column or a literal.
    pub(super) fn datum(&self, arg: usize) -> &Argument<'a> {
        &self.args[arg]
    }

    /// An argument's array, to be indexed by [`Row::index`].
    pub(super) fn array(&self, arg: usize) -> &'a ArrayRef {
        self.args[arg].array
    }

    /// An argument with a value for each row.
    pub(super) fn column(&self, arg: usize) -> Result<ArrayRef> {
        let Argument { array, mask, .. } = self.args[arg];
        Ok(match mask {
            0 => take(array, &UInt32Array::from_value(0, self.len), None)?,
            _ => Arc::clone(array),
        })
    }

    pub(super) fn columns(&self) -> Result<Vec<ArrayRef>> {
        (0..self.args.len()).map(|arg| self.column(arg)).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Row<'_>> {
        (0..self.len).map(|number| Row { args: &self.args, number, zone: &self.zone })
    }

    pub(super) fn numbers<T: ArrowPrimitiveType>(
        &self,
        each: impl Fn(Row) -> Cell<T::Native>,
    ) -> Result<PrimitiveArray<T>> {
        let mut values = Vec::with_capacity(self.len);
        let mut nulls = NullBufferBuilder::new(self.len);
        for row in self.iter() {
            let value = settle(each(row))?;
            nulls.append(value.is_some());
            values.push(value.unwrap_or_default());
        }
        Ok(PrimitiveArray::new(values.into(), nulls.finish()))
    }

    pub(super) fn booleans(&self, each: impl Fn(Row) -> Cell<bool>) -> Result<ArrayRef> {
        let mut values = BooleanBuilder::with_capacity(self.len);
        for row in self.iter() {
            values.append_option(settle(each(row))?);
        }
        Ok(Arc::new(values.finish()))
    }

    pub(super) fn texts(&self, each: impl Fn(Row, &mut String) -> Cell<()>) -> Result<ArrayRef> {
        let mut values = StringBuilder::with_capacity(self.len, 16 * self.len);
        let mut text = String::new();
        for row in self.iter() {
            text.clear();
            match settle(each(row, &mut text))? {
                Some(()) => append_text(&mut values, Some(&text))?,
                None => values.append_null(),
            }
        }
        Ok(Arc::new(values.finish()))
    }

    pub(super) fn bytes(&self, each: impl Fn(Row, &mut Vec<u8>) -> Cell<()>) -> Result<ArrayRef> {
        let (mut values, mut bytes) = (BinaryBuilder::new(), Vec::new());
        for row in self.iter() {
            bytes.clear();
            let written = settle(each(row, &mut bytes))?;
            if values.values_slice().len() + bytes.len() > MAX_TEXT_BYTES {
                return Err(too_much_text());
            }
            values.append_option(written.map(|()| &bytes));
        }
        Ok(Arc::new(values.finish()))
    }

    /// An `ARRAY<STRING>` for each row.
    pub(super) fn text_lists<'r, I: Iterator<Item = Option<&'r str>>>(
        &'r self,
        each: impl Fn(Row<'r>) -> Cell<I>,
    ) -> Result<ArrayRef> {
        let mut lists = ListBuilder::new(StringBuilder::new());
        for row in self.iter() {
            let parts = settle(each(row))?;
            let is_valid = parts.is_some();
            parts.into_iter().flatten().try_for_each(|part| append_text(lists.values(), part))?;
            lists.append(is_valid);
        }
        Ok(Arc::new(lists.finish()))
    }

    pub(super) fn times(
        &self,
        of: &DataType,
        each: impl Fn(Row) -> Cell<NaiveDateTime>,
    ) -> Result<ArrayRef> {
        let ticks = self.numbers(|row| {
            let time = each(row)?;
            let too_far = || Error::data(format!("{time} does not fit {}", type_name(of)));
            Ok(time::ticks(time, of).ok_or_else(too_far)?)
        })?;
        time::array_of(ticks, of)
    }
}

pub(super) fn append_text(values: &mut StringBuilder, text: Option<&str>) -> Result<()> {
    if values.values_slice().len() + text.map_or(0, str::len) > MAX_TEXT_BYTES {
        return Err(too_much_text());
    }
    values.append_option(text);
    Ok(())
}

pub(super) fn too_much_text() -> Error {
    Error::data("the results for one batch of rows exceed 2 GB of text")
}

/// One row of a kernel's arguments. Each reader gives [`Miss::Null`] for a NULL.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    args: &'a [Argument<'a>],
    number: usize,
    pub(super) zone: &'a Zone,
}

impl<'a> Row<'a> {
    pub(super) fn arity(self) -> usize {
        self.args.len()
    }

    /// Where this row's value is in [`ArgumentRows::array`].
    #[inline]
    pub(super) fn index(self, arg: usize) -> Cell<usize> {
        let arg = &self.args[arg];
        let index = self.number & arg.mask;
        match &arg.nulls {
            Some(nulls) if nulls.is_null(index) => Err(Miss::Null),
            _ => Ok(index),
        }
    }

    /// Like [`Self::index`], also for a NULL.
    pub(super) fn place(self, arg: usize) -> usize {
        self.number & self.args[arg].mask
    }

    /// A BYTES argument, or a string's UTF-8.
    pub(super) fn bytes(self, arg: usize) -> Cell<&'a [u8]> {
        match self.args[arg].values {
            Values::Bytes(values) => Ok(values.value(self.index(arg)?)),
            _ => self.text(arg).map(str::as_bytes),
        }
    }

    pub(super) fn boolean(self, arg: usize) -> Cell<bool> {
        let Values::Boolean(values) = self.args[arg].values else { return Err(self.mistyped(arg)) };
        Ok(values.value(self.index(arg)?))
    }

    #[inline]
    pub(super) fn text(self, arg: usize) -> Cell<&'a str> {
        let Values::Text(values) = self.args[arg].values else { return Err(self.mistyped(arg)) };
        Ok(values.value(self.index(arg)?))
    }

    #[inline]
    pub(super) fn integer(self, arg: usize) -> Cell<i64> {
        let Values::Long(values) = self.args[arg].values else { return Err(self.mistyped(arg)) };
        Ok(values[self.index(arg)?])
    }

    #[inline]
    pub(super) fn double(self, arg: usize) -> Cell<f64> {
        let Values::Double(values) = self.args[arg].values else { return Err(self.mistyped(arg)) };
        Ok(values[self.index(arg)?])
    }

    /// A decimal's digits, without its point.
    #[inline]
    pub(super) fn unscaled(self, arg: usize) -> Cell<i128> {
        let Values::Decimal(values) = self.args[arg].values else { return Err(self.mistyped(arg)) };
        Ok(values[self.index(arg)?])
    }

    pub(super) fn interval(self, arg: usize) -> Cell<IntervalMonthDayNano> {
        let Values::Interval(values) = self.args[arg].values else {
            return Err(self.mistyped(arg));
        };
        Ok(values[self.index(arg)?])
    }

    /// A date or time as it is stored: a DATE at midnight, a TIME on 1970-01-01, an instant in UTC.
    #[inline]
    pub(super) fn stored(self, arg: usize) -> Cell<NaiveDateTime> {
        let index = self.index(arg)?;
        let (ticks, unit) = match self.args[arg].values {
            Values::Timestamp { ticks, unit, .. } => (ticks[index], unit),
            Values::TimeOfDay(ticks, unit) => (ticks[index].into(), unit),
            Values::Days(days) => (i64::from(days[index]) * 86_400, TimeUnit::Second),
            _ => return Err(self.mistyped(arg)),
        };
        Ok(time::from_ticks(ticks, unit).ok_or_else(time::out_of_range)?)
    }

    /// A date or time as a clock in the session's zone shows it.
    #[inline]
    pub(super) fn wall(self, arg: usize) -> Cell<NaiveDateTime> {
        let stored = self.stored(arg)?;
        Ok(match self.args[arg].values {
            Values::Timestamp { is_instant: true, .. } => self.zone.wall(stored)?,
            _ => stored,
        })
    }

    #[cold]
    fn mistyped(self, arg: usize) -> Miss {
        let found = self.args[arg].array.data_type();
        Error::new(ErrorKind::Internal, format!("argument {arg} arrived as {found}")).into()
    }
}
