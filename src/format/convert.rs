//! Columns as they were stored, turned into columns of the declared types.
//!
//! A value is kept, or rounded to the declared digits, or reported. It is never wrapped, is not rounded
//! to digits that were only inferred, and becomes NULL only on request. A column that already has its type is not touched.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, MapArray, NullBufferBuilder,
    PrimitiveArray, StringArray, StructArray, make_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::*;
use arrow::error::ArrowError;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::DateTime;

use super::parse::usual::{self, Window};
use super::parse::{self, Cause, Clock};
use super::texts::{Texts, as_strings, spans_of};
use super::uuid::spelled;
use super::{exact, excerpt, text};
use crate::error::Error;
use crate::types::zone::Zone;
use crate::types::{precision_of, type_name};

/// A value, or a whole column, that does not fit its declared type.
#[derive(Debug)]
pub(crate) struct Misfit {
    /// `None` when the stored type is at fault, whatever its values.
    pub(crate) row: Option<usize>,
    /// The column's name, and those of the fields within it.
    path: Vec<String>,
    error: Box<Error>,
}

impl Misfit {
    pub(crate) fn new(row: Option<usize>, error: Error) -> Self {
        Self { row, path: Vec::new(), error: Box::new(error) }
    }

    pub(crate) fn within(mut self, name: &str) -> Self {
        self.path.insert(0, name.to_owned());
        self
    }

    /// The name of the table's column, once that is known.
    pub(super) fn column(&self) -> Option<&str> {
        self.path.first().map(String::as_str)
    }

    /// The error, which names the column and the value but not the row.
    pub(crate) fn into_error(self) -> Error {
        self.error.context(format!("column `{}`", self.path.join(".")))
    }

    /// Turns the position of an element into that of its list.
    pub(crate) fn in_list(mut self, offsets: &OffsetBuffer<i32>) -> Self {
        let list_of = |element| offsets.partition_point(|start| start.as_usize() <= element);
        self.row = self.row.map(|element| list_of(element).saturating_sub(1));
        self
    }
}

impl From<ArrowError> for Misfit {
    fn from(error: ArrowError) -> Self {
        Self::new(None, error.into())
    }
}

type Converted<T = ArrayRef> = Result<T, Misfit>;

/// What the strings of a stored column are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoredAs {
    /// The spelling of values of any type, with bytes in Base64.
    Text,
    /// Strings, in a format that has types of its own.
    Typed,
}

/// Converts columns, and counts the values that it gives up on.
#[derive(Debug)]
pub(crate) struct Converter {
    stored_as: StoredAs,
    /// Whether a bad value becomes NULL instead of an error.
    lenient: bool,
    /// Whether a value that would change is a bad one.
    is_exact: bool,
    /// The zone in which an instant becomes a local time, and a local time an instant.
    zone: Zone,
    pub(crate) nulled: u64,
}

impl Converter {
    pub(crate) fn new(stored_as: StoredAs) -> Self {
        Self { stored_as, lenient: false, is_exact: false, zone: Zone::UTC, nulled: 0 }
    }

    /// For typed columns whose instants and local times are related by `zone`, and not by UTC.
    pub(crate) fn in_zone(zone: Zone) -> Self {
        Self { zone, ..Self::new(StoredAs::Typed) }
    }

    pub(super) fn for_text(ignore_parse_errors: bool) -> Self {
        Self { lenient: ignore_parse_errors, ..Self::new(StoredAs::Text) }
    }

    pub(crate) fn exact_if(self, is_inferred: bool) -> Self {
        Self { is_exact: is_inferred, ..self }
    }

    /// Converts each column to its field's type. Of several bad values, reports the first row's.
    pub(crate) fn columns(
        &mut self,
        stored: &[ArrayRef],
        declared: &Fields,
    ) -> Converted<Vec<ArrayRef>> {
        let mut columns = Vec::with_capacity(declared.len());
        let mut misfits = Vec::new();
        for (array, field) in stored.iter().zip(declared) {
            match self.convert(array, field.data_type()) {
                Ok(column) => columns.push(column),
                Err(misfit) => misfits.push(misfit.within(field.name())),
            }
        }
        misfits.into_iter().min_by_key(|misfit| misfit.row).map_or(Ok(columns), Err)
    }

    pub(crate) fn convert(&mut self, array: &ArrayRef, to: &DataType) -> Converted {
        use DataType::*;
        let from = array.data_type();
        let is_exact = |of: &DataType| of.is_integer() || of.is_decimal();
        match from {
            Decimal128(..) if has_few_bits(array.as_primitive()) => {}
            Decimal128(..) => check_digits(array.as_primitive::<Decimal128Type>())?,
            Decimal256(..) => check_digits(array.as_primitive::<Decimal256Type>())?,
            _ => {}
        }
        match (from, to) {
            _ if from == to => Ok(Arc::clone(array)),
            (Null, _) => Ok(new_null_array(to, array.len())),
            (_, Dictionary(_, values)) => Ok(cast(&self.convert(array, values)?, to)?),
            (Dictionary(_, values), _) => self.convert(&cast(array, values)?, to),
            (LargeUtf8 | Utf8View, _) => self.convert(&cast(array, &Utf8)?, to),
            (LargeBinary | BinaryView | FixedSizeBinary(_), _) => {
                self.convert(&cast(array, &Binary)?, to)
            }
            (LargeList(of) | FixedSizeList(of, _) | ListView(of) | LargeListView(of), _) => {
                self.convert(&cast(array, &List(Arc::clone(of)))?, to)
            }
            (RunEndEncoded(_, values), _) => self.convert(&cast(array, values.data_type())?, to),
            (List(_), List(element)) => self.list(array.as_list(), element),
            (Map(..), Map(entries, _)) => self.map(array.as_map(), entries),
            (Struct(_), Struct(fields)) => self.row(array.as_struct(), fields),
            (_, Utf8) if from.is_nested() && self.is_exact => Ok(Arc::new(render(array)?)),
            _ if from.is_nested() || to.is_nested() => Err(mismatch(from, to)),

            (Binary, Utf8) => self.utf8(array.as_binary()),
            (Utf8, Binary) if self.stored_as == StoredAs::Typed => Ok(cast(array, to)?),
            (Utf8, _) => self.parse(array.as_string(), to),
            (_, Utf8) => Ok(Arc::new(render(array)?)),
            (Timestamp(unit, old), Timestamp(_, new))
                if old.is_some() != new.is_some() && !self.zone.is_utc() =>
            {
                let shifted = self.shift(array, *unit, &Timestamp(*unit, new.clone()))?;
                self.convert(&shifted, to)
            }
            (Timestamp(from, _), Timestamp(unit, _)) => self.timestamps(array, *from, *unit, to),
            (Date32, Timestamp(..)) => {
                self.convert(&cast(array, &Timestamp(TimeUnit::Second, None))?, to)
            }
            (Date64, Date32 | Timestamp(..)) => self.convert(&cast(array, &Date32)?, to),
            (Float16 | Float32, Float32 | Float64) => Ok(cast(array, to)?),
            (Time32(_) | Time64(_), Time32(_)) => self.narrow(array, to),
            (_, Float32 | Float64 | Decimal128(..)) if is_exact(from) => self.narrow(array, to),
            (Decimal128(_, 0), _) if to.is_integer() => self.narrow(array, to),
            _ if from.is_integer() && to.is_integer() => self.narrow(array, to),
            // Arrow's casts would drop a fraction or overflow to infinity without a word, and
            // round the double 1.005 down. The number's shortest spelling has none of these faults.
            _ if from.is_numeric() && to.is_numeric() => self.parse(&render(array)?, to),
            _ => Err(mismatch(from, to)),
        }
    }

    fn list(&mut self, list: &ListArray, element: &FieldRef) -> Converted {
        let (stored, offsets, values, nulls) = list.clone().into_parts();
        let values = spelled(&values, &stored, element.data_type());
        let values = self.convert(&values, element.data_type()).map_err(|m| m.in_list(&offsets))?;
        Ok(Arc::new(ListArray::try_new(Arc::clone(element), offsets, values, nulls)?))
    }

    fn map(&mut self, map: &MapArray, entries: &FieldRef) -> Converted {
        let DataType::Struct(entry) = entries.data_type() else {
            return Err(mismatch(map.data_type(), entries.data_type()));
        };
        let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
        let in_list = |misfit: Misfit| misfit.in_list(&offsets);
        let stored = map.entries();
        let part = |at| spelled(stored.column(at), &stored.fields()[at], entry[at].data_type());
        // A key cannot become NULL.
        let keys = Self { lenient: false, ..*self }.convert(&part(0), entry[0].data_type());
        let values = self.convert(&part(1), entry[1].data_type());
        let pairs = vec![keys.map_err(in_list)?, values.map_err(in_list)?];
        let pairs = StructArray::try_new(entry.clone(), pairs, None)?;
        Ok(Arc::new(MapArray::try_new(Arc::clone(entries), offsets, pairs, nulls, false)?))
    }

    fn row(&mut self, row: &StructArray, declared: &Fields) -> Converted {
        // Flattening hides whatever lies beneath a NULL row.
        let (stored, columns) = row.flatten();
        let position = |field: &FieldRef| position_of(field.name(), &stored);
        // A field that was added later is NULL in older files. But if all are missing, it is another row.
        if !self.is_exact && declared.iter().all(|field| position(field).is_none()) {
            return Err(mismatch(row.data_type(), &DataType::Struct(declared.clone())));
        }
        declared.iter().try_for_each(|field| check_is_unique(field.name(), &stored))?;
        let by_name = |field: &FieldRef| match position(field) {
            Some(at) => spelled(&columns[at], &stored[at], field.data_type()),
            None => new_null_array(field.data_type(), row.len()),
        };
        let columns = Vec::from_iter(declared.iter().map(by_name));
        let columns = self.columns(&columns, declared)?;
        Ok(Arc::new(StructArray::try_new(declared.clone(), columns, row.nulls().cloned())?))
    }

    fn utf8(&mut self, bytes: &BinaryArray) -> Converted {
        if let Some(strings) = as_strings(bytes) {
            return Ok(Arc::new(strings));
        }
        let strings = bytes.iter().enumerate().map(|(row, value)| match value {
            None => Ok(None),
            Some(value) => str::from_utf8(value).map(Some).or_else(|_| {
                self.give_up(row, value, &DataType::Utf8, Cause::NotUtf8).map(|()| None)
            }),
        });
        Ok(Arc::new(strings.collect::<Converted<StringArray>>()?))
    }

    fn timestamps(
        &mut self,
        array: &ArrayRef,
        from: TimeUnit,
        unit: TimeUnit,
        to: &DataType,
    ) -> Converted {
        let counts = cast(array, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>();
        // Constant divisors let the compiler avoid division.
        let counts: PrimitiveArray<Int64Type> =
            match i32::from(precision_of(unit)) - i32::from(precision_of(from)) {
                0 => counts.clone(),
                -3 => counts.unary(|count| count.div_euclid(1_000)),
                -6 => counts.unary(|count| count.div_euclid(1_000_000)),
                -9 => counts.unary(|count| count.div_euclid(1_000_000_000)),
                digits => {
                    let factor = 10i64.pow(digits.unsigned_abs());
                    counts.unary_opt(|count| count.checked_mul(factor))
                }
            };
        self.check_none_lost(array, &counts, to)?;
        retype(counts, to)
    }

    /// Instants as local times, or local times as instants, in the same `unit`.
    fn shift(&mut self, array: &ArrayRef, unit: TimeUnit, to: &DataType) -> Converted {
        let move_to = match to {
            DataType::Timestamp(_, None) => Zone::wall,
            _ => Zone::instant,
        };
        let (zone, per_second) = (self.zone, 10i64.pow(precision_of(unit).into()));
        let counts = cast(array, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(|count| {
            let time = DateTime::from_timestamp(count.div_euclid(per_second), 0)?.naive_utc();
            count.checked_add((move_to(zone, time).ok()? - time).num_seconds() * per_second)
        });
        self.check_none_lost(array, &counts, to)?;
        retype(counts, to)
    }

    /// A cast that gives NULL for a value out of range, which is then reported.
    fn narrow(&mut self, array: &ArrayRef, to: &DataType) -> Converted {
        let narrowed = cast(array, to)?;
        self.check_none_lost(array, &narrowed, to)?;
        let cannot_round = to.is_integer() || (to.is_decimal() && array.data_type().is_integer());
        if self.is_exact && !cannot_round {
            let has_changed = distinct(array, &cast(&narrowed, array.data_type())?)?;
            if let Some(row) = has_changed.values().set_indices().next() {
                let value = render(&array.slice(row, 1))?;
                self.give_up(row, value.value(0).as_bytes(), to, Cause::LosesDigits)?;
            }
        }
        Ok(narrowed)
    }

    fn check_none_lost(&mut self, old: &ArrayRef, new: &dyn Array, to: &DataType) -> Converted<()> {
        if new.null_count() > old.null_count() {
            for row in (0..old.len()).filter(|&row| new.is_null(row) && old.is_valid(row)) {
                let value = render(&old.slice(row, 1))
                    .map_err(|misfit| Misfit { row: Some(row), ..misfit })?;
                self.give_up(row, value.value(0).as_bytes(), to, Cause::OutOfRange)?;
            }
        }
        Ok(())
    }

    fn parse(&mut self, strings: &StringArray, to: &DataType) -> Converted {
        self.read(Texts { bytes: strings.value_data(), spans: &spans_of(strings) }, to)
    }

    /// Reads the text of scalars as the type `to`.
    pub(super) fn read(&mut self, texts: Texts, to: &DataType) -> Converted {
        match *to {
            DataType::Int8 => self.integers::<Int8Type>(texts, to),
            DataType::Int16 => self.integers::<Int16Type>(texts, to),
            DataType::Int32 => self.integers::<Int32Type>(texts, to),
            DataType::Int64 => self.integers::<Int64Type>(texts, to),
            DataType::Float32 => {
                self.primitives::<Float32Type>(texts, to, |_, _| None, parse::float)
            }
            DataType::Float64 => {
                self.primitives::<Float64Type>(texts, to, usual::double, parse::float)
            }
            DataType::Decimal128(precision, scale) => {
                let limit = 10u128.pow(precision.into());
                let usual = |window: &Window, len| {
                    usual::decimal(window, len, scale).filter(|it| it.unsigned_abs() < limit)
                };
                self.primitives::<Decimal128Type>(texts, to, usual, |t| {
                    parse::decimal(t, scale, limit)
                })
            }
            DataType::Date32 => self.primitives::<Int32Type>(texts, to, |_, _| None, parse::date),
            DataType::Time32(unit) => {
                self.primitives::<Int32Type>(texts, to, |_, _| None, |text| parse::time(text, unit))
            }
            DataType::Timestamp(unit, ref zone) => {
                let clock = if zone.is_some() { Clock::Instant } else { Clock::Wall };
                let mut times = usual::Timestamps::new(unit, clock);
                let usual = |window: &Window, len| times.read(window, len);
                self.primitives::<Int64Type>(texts, to, usual, |it| {
                    parse::timestamp(it, unit, clock)
                })
            }
            DataType::Boolean => self.values::<BooleanArray, _>(texts, to, parse::boolean),
            DataType::Binary => self.values::<BinaryArray, _>(texts, to, |text| {
                BASE64_STANDARD.decode(text.trim()).map_err(|_| Cause::NotBase64)
            }),
            DataType::Utf8 | DataType::Dictionary(..) => {
                self.convert(&(Arc::new(texts.gather()) as ArrayRef), to)
            }
            _ => Err(mismatch(&DataType::Utf8, to)),
        }
    }

    fn integers<T>(&mut self, texts: Texts, to: &DataType) -> Converted
    where
        T: ArrowPrimitiveType<Native: TryFrom<i128>>,
    {
        let usual = |window: &Window, len| i128::from(usual::integer(window, len)?).try_into().ok();
        let parse = match self.stored_as {
            StoredAs::Text => parse::integer,
            StoredAs::Typed => parse::whole_number,
        };
        self.primitives::<T>(texts, to, usual, parse)
    }

    /// Parses to a type that is laid out like `T`: by its `usual` spelling, or else by `parse`.
    #[inline(never)]
    fn primitives<T: ArrowPrimitiveType>(
        &mut self,
        texts: Texts,
        to: &DataType,
        mut usual: impl FnMut(&Window, usize) -> Option<T::Native>,
        parse: impl Fn(&str) -> Result<T::Native, Cause>,
    ) -> Converted {
        let mut others = Vec::new();
        let mut values = Vec::from_iter(texts.spans.iter().enumerate().map(|(row, span)| {
            let window = texts.bytes.get(span.start as usize..).and_then(<[u8]>::first_chunk);
            window.and_then(|window| usual(window, span.len as usize)).unwrap_or_else(|| {
                others.push(row);
                T::Native::default()
            })
        }));
        let mut nulls = NullBufferBuilder::new(values.len());
        for row in others {
            match self.value(row, texts, to, &parse)? {
                Some(value) => values[row] = value,
                None => {
                    nulls.append_n_non_nulls(row - nulls.len());
                    nulls.append_null();
                }
            }
        }
        nulls.append_n_non_nulls(values.len() - nulls.len());
        retype(PrimitiveArray::<T>::new(values.into(), nulls.finish()), to)
    }

    fn values<A: Array + FromIterator<Option<V>> + 'static, V>(
        &mut self,
        texts: Texts,
        to: &DataType,
        parse: impl Fn(&str) -> Result<V, Cause>,
    ) -> Converted {
        let values = (0..texts.spans.len()).map(|row| self.value(row, texts, to, &parse));
        // Arrow's collectors need the exact length, which collecting a `Result` does not tell.
        Ok(Arc::new(A::from_iter(values.collect::<Converted<Vec<_>>>()?)))
    }

    fn value<V>(
        &mut self,
        row: usize,
        texts: Texts,
        to: &DataType,
        parse: impl Fn(&str) -> Result<V, Cause>,
    ) -> Converted<Option<V>> {
        let Some(bytes) = texts.spans[row].of(texts.bytes) else { return Ok(None) };
        let parsed = str::from_utf8(bytes).map_err(|_| Cause::NotUtf8).and_then(|text| {
            let value = parse(text)?;
            self.is_exact.then(|| exact::change(text, to)).flatten().map_or(Ok(value), Err)
        });
        parsed.map(Some).or_else(|cause| self.give_up(row, bytes, to, cause).map(|()| None))
    }

    /// Counts a bad value, which the caller then turns to NULL, or reports it.
    #[cold]
    fn give_up(&mut self, row: usize, value: &[u8], to: &DataType, cause: Cause) -> Converted<()> {
        if self.lenient {
            self.nulled += 1;
            return Ok(());
        }
        let (value, to, reason) = (excerpt(value), type_name(to), cause.reason());
        let error = Error::data(format!("{value} cannot be read as {to}{reason}"));
        let inferred =
            Some(parse::INFERRED_HELP).filter(|_| self.is_exact && cause != Cause::NotUtf8);
        let help = inferred.or(cause.help());
        Err(Misfit::new(Some(row), help.into_iter().fold(error, Error::with_help)))
    }
}

/// Where a declared name is among stored fields: spelled the same, or else in another case.
pub(crate) fn position_of(name: &str, stored: &Fields) -> Option<usize> {
    stored.iter().position(|field| field.name() == name).or_else(|| {
        let mut alike =
            (0..stored.len()).filter(|&at| stored[at].name().eq_ignore_ascii_case(name));
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// Refuses a name that two stored fields have.
pub(crate) fn check_is_unique(name: &str, stored: &Fields) -> Converted<()> {
    match stored.iter().filter(|field| field.name() == name).count() {
        0 | 1 => Ok(()),
        _ => Err(Misfit::new(None, Error::data("more than one has that name")).within(name)),
    }
}

/// Whether no value is negative, and all their bits together fit the type. That is quick to tell.
fn has_few_bits(decimals: &PrimitiveArray<Decimal128Type>) -> bool {
    let bits = decimals.values().iter().fold(0, |bits, value| bits | value);
    bits >= 0 && Decimal128Type::is_valid_decimal_precision(bits, decimals.precision())
}

/// Refuses a decimal that is too long for its own type. Arrow would print only its first digits.
fn check_digits<T: DecimalType>(decimals: &PrimitiveArray<T>) -> Converted<()> {
    let precision = decimals.precision();
    let fits = |value: T::Native| T::is_valid_decimal_precision(value, precision);
    if decimals.values().iter().fold(true, |all_fit, value| all_fit & fits(*value)) {
        return Ok(());
    }
    let Some(row) = decimals.iter().position(|value| value.is_some_and(|it| !fits(it))) else {
        return Ok(());
    };
    let value = T::format_decimal(decimals.value(row), T::MAX_PRECISION, decimals.scale());
    let error = format!("{value} has more than the {precision} digits that the file states");
    Err(Misfit::new(Some(row), Error::data(error)))
}

fn retype<T: ArrowPrimitiveType>(array: PrimitiveArray<T>, to: &DataType) -> Converted {
    Ok(make_array(array.into_data().into_builder().data_type(to.clone()).build()?))
}

fn render(array: &dyn Array) -> Converted<StringArray> {
    text::render(array).map_err(|error| Misfit::new(None, error))
}

fn mismatch(from: &DataType, to: &DataType) -> Misfit {
    let (stored, declared) = (type_name(from), type_name(to));
    let error = Error::data(format!("it is stored as {stored}, but declared as {declared}"));
    let is_epoch = from.is_integer() && matches!(to, DataType::Timestamp(..));
    let help = Cause::NumberAsTime.help().filter(|_| is_epoch);
    Misfit::new(None, help.into_iter().fold(error, Error::with_help))
}
