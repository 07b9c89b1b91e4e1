//! Values as text: for people to read, and as the raw material of JSON and CSV.

use std::fmt::{self, LowerExp, Write};
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowNativeType, DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Float32Type, Float64Type,
    Int64Type, Time32MillisecondType, TimeUnit,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, Datelike, NaiveDateTime, NaiveTime, TimeZone, Timelike};

use crate::error::{Error, Result};
use crate::types::precision_of;

/// The values as a query prints them. NULL stays NULL.
///
/// A timestamp has all the digits of its unit, and an instant is shown in the zone of its Arrow
/// type. Nested values look as in Flink: `[1, 2]`, `{a=1}`, `(1, x)`.
pub(crate) fn render(array: &dyn Array) -> Result<StringArray> {
    const FLINK: Notation = Notation {
        list: ["[", "]"],
        map: ["{", "}"],
        row: ["(", ")"],
        separator: ", ",
        assign: "=",
        null: "NULL",
        label: |_| String::new(),
        omit_null_fields: false,
    };
    let scalar = |array: &ArrayRef, _| scalars(array, Style::DISPLAY);
    FLINK.write(&array.slice(0, array.len()), Role::Value, &scalar)
}

/// How the types that have several spellings are written.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Style {
    /// What stands between date and time.
    pub(super) time_separator: char,
    /// Whether an instant is written in UTC with a `Z`, so that it can be read back.
    pub(super) marks_instants: bool,
    /// Whether bytes are Base64, not `x'6869'`.
    pub(super) base64: bool,
    /// Whether the fraction of a second loses its trailing zeros.
    pub(super) short_fractions: bool,
    /// Whether a decimal loses its trailing zeros, as in `10.5` and `1E+2`.
    pub(super) scientific: bool,
}

impl Style {
    pub(super) const DISPLAY: Self = Self {
        time_separator: ' ',
        marks_instants: false,
        base64: false,
        short_fractions: false,
        scientific: false,
    };
    pub(crate) const STORED: Self = Self { marks_instants: true, base64: true, ..Self::DISPLAY };
    /// As Flink's JSON and CSV formats write.
    pub(super) const FILE: Self = Self { short_fractions: true, ..Self::STORED };
}

/// The text of values that are not nested.
pub(crate) fn scalars(array: &dyn Array, style: Style) -> Result<StringArray> {
    match array.data_type() {
        DataType::Utf8 => Ok(array.as_string().clone()),
        DataType::Float32 => {
            let values = array.as_primitive::<Float32Type>();
            each(array, |row, out| write_float(values.value(row), out))
        }
        DataType::Float64 => {
            let values = array.as_primitive::<Float64Type>();
            each(array, |row, out| write_float(values.value(row), out))
        }
        DataType::Timestamp(unit, zone) => timestamps(array, *unit, zone.as_deref(), style),
        DataType::Time32(TimeUnit::Millisecond) => {
            let values = array.as_primitive::<Time32MillisecondType>();
            each(array, |row, out| {
                let time = values.value_as_time(row).ok_or(fmt::Error)?;
                write_time(time, i64::from(values.value(row) % 1000), 3, style, out)
            })
        }
        DataType::Decimal128(_, scale) if style.scientific => {
            let values = array.as_primitive::<Decimal128Type>();
            each(array, |row, out| write_scientific(values.value(row), *scale, out))
        }
        DataType::Decimal128(_, scale @ 1..=18) => {
            let (values, mut digits) =
                (array.as_primitive::<Decimal128Type>(), itoa::Buffer::new());
            each(array, |row, out| {
                let (value, scale) = (values.value(row), *scale as usize);
                let digits = digits.format(value.unsigned_abs());
                let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
                let sign = if value < 0 { "-" } else { "" };
                let whole = if whole.is_empty() { "0" } else { whole };
                let zeros = &"000000000000000000"[..scale - fraction.len()];
                [sign, whole, ".", zeros, fraction].into_iter().try_for_each(|it| out.write_str(it))
            })
        }
        DataType::Decimal128(..) => formatted(&with_all_digits(array)?, &FormatOptions::new()),
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            each(array, |row, out| {
                if style.base64 {
                    return write!(
                        out,
                        "{}",
                        Base64Display::new(values.value(row), &BASE64_STANDARD)
                    );
                }
                out.write_str("x'")?;
                values.value(row).iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
                out.write_str("'")
            })
        }
        _ => formatted(array, &FormatOptions::new()),
    }
}

/// Arrow cuts the text of a decimal to its precision, which a sum in a Paimon table may exceed.
pub(crate) fn with_all_digits(decimals: &dyn Array) -> Result<Decimal128Array> {
    let decimals = decimals.as_primitive::<Decimal128Type>();
    Ok(decimals.clone().with_precision_and_scale(DECIMAL128_MAX_PRECISION, decimals.scale())?)
}

fn formatted(array: &dyn Array, options: &FormatOptions) -> Result<StringArray> {
    let formatter = ArrayFormatter::try_new(array, options)?;
    each(array, |row, out| formatter.value(row).write(out).map_err(|_| fmt::Error))
}

fn timestamps(
    array: &dyn Array,
    unit: TimeUnit,
    zone: Option<&str>,
    style: Style,
) -> Result<StringArray> {
    let suffix = if zone.is_some() && style.marks_instants { "Z" } else { "" };
    let zone = zone.filter(|_| !style.marks_instants).map(str::parse::<Tz>).transpose()?;
    let counts = cast(array, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    let digits = usize::from(precision_of(unit));
    let per_second = 10i64.pow(digits as u32);
    let on_clock = |seconds| -> Option<NaiveDateTime> {
        let utc = DateTime::from_timestamp(seconds, 0)?.naive_utc();
        let Some(zone) = zone else { return Some(utc) };
        utc.checked_add_offset(*zone.from_utc_datetime(&utc).fixed_offset().offset())
    };
    // Most times are on the day of the one before.
    let (mut day, mut date) = (None, String::new());
    each(array, |row, out| {
        let count = counts.value(row);
        let time = on_clock(count.div_euclid(per_second)).ok_or(fmt::Error)?;
        if day.replace(time.date()) != Some(time.date()) {
            date.clear();
            write!(date, "{:04}-{:02}-{:02}", time.year(), time.month(), time.day())?;
            date.push(style.time_separator);
        }
        out.write_str(&date)?;
        write_time(time.time(), count.rem_euclid(per_second), digits, style, out)?;
        out.write_str(suffix)
    })
}

/// Writes the whole seconds of `time`, and a `fraction` of so many `digits`.
fn write_time(
    time: NaiveTime,
    mut fraction: i64,
    mut digits: usize,
    style: Style,
    out: &mut impl Write,
) -> fmt::Result {
    while style.short_fractions && digits > 0 && fraction % 10 == 0 {
        (fraction, digits) = (fraction / 10, digits - 1);
    }
    let mut text = *b"00:00:00.000000000";
    let parts =
        [time.hour(), time.minute(), time.second()].map(i64::from).into_iter().chain([fraction]);
    for (mut value, places) in parts.zip([0..2, 3..5, 6..8, 9..9 + digits]) {
        for digit in text[places].iter_mut().rev() {
            (*digit, value) = (b'0' + (value % 10) as u8, value / 10);
        }
    }
    let text = &text[..if digits > 0 { 9 + digits } else { 8 }];
    out.write_str(str::from_utf8(text).map_err(|_| fmt::Error)?)
}

/// Writes a decimal as Java does once its trailing zeros are stripped.
fn write_scientific(unscaled: i128, scale: i8, out: &mut impl Write) -> fmt::Result {
    let all = unscaled.unsigned_abs().to_string();
    let digits = all.trim_end_matches('0');
    let Some((first, rest)) = digits.split_at_checked(1) else { return out.write_str("0") };
    let exponent = all.len() as i32 - 1 - i32::from(scale);
    out.write_str(if unscaled < 0 { "-" } else { "" })?;
    let point = |fraction: &str| if fraction.is_empty() { "" } else { "." };
    match usize::try_from(exponent).ok().and_then(|whole| rest.split_at_checked(whole)) {
        Some((whole, fraction)) => write!(out, "{first}{whole}{}{fraction}", point(fraction)),
        None if (-6..0).contains(&exponent) => {
            write!(out, "0.{}{digits}", "0".repeat((-1 - exponent) as usize))
        }
        None => write!(out, "{first}{}{rest}E{exponent:+}", point(rest)),
    }
}

/// Writes the shortest digits that read back as `value`, laid out as Java does: `2.0`, `1.5E10`.
pub(crate) fn write_float<T>(value: T, out: &mut impl Write) -> fmt::Result
where
    T: Into<f64> + Copy + fmt::Debug + LowerExp,
{
    match value.into() {
        f64::INFINITY => out.write_str("Infinity"),
        f64::NEG_INFINITY => out.write_str("-Infinity"),
        wide if wide.is_nan() || wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) => {
            write!(out, "{value:?}")
        }
        _ => {
            let scientific = format!("{value:e}");
            let (digits, exponent) = scientific.split_once('e').ok_or(fmt::Error)?;
            let point = if digits.contains('.') { "" } else { ".0" };
            write!(out, "{digits}{point}E{exponent}")
        }
    }
}

/// Calls `write` for each row that is not NULL.
pub(crate) fn each(
    array: &dyn Array,
    mut write: impl FnMut(usize, &mut StringBuilder) -> fmt::Result,
) -> Result<StringArray> {
    let nulls = array.logical_nulls();
    let mut out = StringBuilder::with_capacity(array.len(), array.len() * 8);
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            out.append_null();
            continue;
        }
        write(row, &mut out).map_err(|fmt::Error| {
            let name = crate::types::type_name(array.data_type());
            Error::data(format!("a {name} is too far out of range to be written as text"))
        })?;
        out.append_value("");
    }
    Ok(out.finish())
}

/// The punctuation of nested values.
pub(super) struct Notation<'a> {
    pub(super) list: [&'a str; 2],
    pub(super) map: [&'a str; 2],
    pub(super) row: [&'a str; 2],
    pub(super) separator: &'a str,
    /// What stands between a map's key and its value.
    pub(super) assign: &'a str,
    /// A NULL within a nested value.
    pub(super) null: &'a str,
    /// What stands before a row's field, given its name.
    pub(super) label: fn(&str) -> String,
    pub(super) omit_null_fields: bool,
}

/// What a scalar is to the value that holds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Value,
    Key,
}

type ScalarWriter<'a> = &'a dyn Fn(&ArrayRef, Role) -> Result<StringArray>;

impl Notation<'_> {
    /// The text of values of any type. Each level is written whole, then joined by the one above.
    pub(super) fn write(
        &self,
        array: &ArrayRef,
        role: Role,
        scalar: ScalarWriter,
    ) -> Result<StringArray> {
        let as_type = |plain: &DataType| self.write(&cast(array, plain)?, role, scalar);
        match array.data_type() {
            DataType::Dictionary(_, values) => as_type(values),
            DataType::LargeUtf8 | DataType::Utf8View => as_type(&DataType::Utf8),
            DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                as_type(&DataType::Binary)
            }
            DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                as_type(&DataType::List(element.clone()))
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let values = self.write(&used(list.values(), list.offsets()), role, scalar)?;
                self.join(array, list.offsets(), self.list, |at, out| self.put(&values, at, out))
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let mut keys = used(map.keys(), map.offsets());
                if keys.data_type().is_nested() {
                    // A key of JSON is a string, whatever it spells.
                    keys = Arc::new(self.write(&keys, role, scalar)?);
                }
                let keys = self.write(&keys, Role::Key, scalar)?;
                let values = self.write(&used(map.values(), map.offsets()), role, scalar)?;
                self.join(array, map.offsets(), self.map, |at, out| {
                    self.put(&keys, at, out)?;
                    out.write_str(self.assign)?;
                    self.put(&values, at, out)
                })
            }
            DataType::Struct(fields) => {
                let columns = array.as_struct().columns().iter();
                let texts = columns.map(|column| self.write(column, role, scalar));
                let texts = texts.collect::<Result<Vec<_>>>()?;
                let labels: Vec<_> =
                    fields.iter().map(|field| (self.label)(field.name())).collect();
                each(array, |row, out| {
                    out.write_str(self.row[0])?;
                    let fields = labels.iter().zip(&texts);
                    let shown = fields.filter(|(_, of)| !self.omit_null_fields || of.is_valid(row));
                    for (position, (label, of)) in shown.enumerate() {
                        out.write_str(if position == 0 { "" } else { self.separator })?;
                        out.write_str(label)?;
                        self.put(of, row, out)?;
                    }
                    out.write_str(self.row[1])
                })
            }
            _ => scalar(array, role),
        }
    }

    fn join(
        &self,
        array: &ArrayRef,
        offsets: &OffsetBuffer<i32>,
        [open, close]: [&str; 2],
        element: impl Fn(usize, &mut StringBuilder) -> fmt::Result,
    ) -> Result<StringArray> {
        let start_of = |row: usize| (offsets[row] - offsets[0]).as_usize();
        each(array, |row, out| {
            out.write_str(open)?;
            for at in start_of(row)..start_of(row + 1) {
                out.write_str(if at == start_of(row) { "" } else { self.separator })?;
                element(at, out)?;
            }
            out.write_str(close)
        })
    }

    fn put(&self, texts: &StringArray, at: usize, out: &mut StringBuilder) -> fmt::Result {
        out.write_str(if texts.is_null(at) { self.null } else { texts.value(at) })
    }
}

/// The elements that belong to a list which may be a slice of a longer one.
fn used(elements: &ArrayRef, offsets: &OffsetBuffer<i32>) -> ArrayRef {
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    elements.slice(start, end - start)
}
