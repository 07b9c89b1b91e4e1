//! The narrowest type that holds each of some texts unchanged.
//!
//! Arrow's inference is of no use here: it sees no times in JSON and no zones in CSV, and takes long
//! integers for doubles.

use arrow::datatypes::{DataType, TimeUnit};

use crate::format::exact;
use crate::format::parse::{self, Clock};
use crate::types::UTC;

/// How a value was written, which tells what it can be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Spelling {
    /// A JSON string.
    Quoted,
    /// A JSON number, `true` or `false`.
    Bare,
    /// A field of CSV.
    Field,
    /// The value in a folder's name.
    Label,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Boolean,
    Integer,
    Double,
    Decimal,
    Date,
    Instant,
    LocalTime,
    /// No type by itself: a time that nanoseconds can count.
    Recent,
}

#[derive(Debug, Clone)]
pub(crate) struct Scalars {
    /// What all the texts so far can be, the most preferred first.
    kinds: Vec<Kind>,
    /// The most digits before and after a point.
    whole_digits: usize,
    fraction_digits: usize,
    are_all_whole: bool,
}

impl Default for Scalars {
    fn default() -> Self {
        use Kind::*;
        let kinds = vec![Boolean, Integer, Double, Decimal, Date, Instant, LocalTime, Recent];
        Self { kinds, whole_digits: 0, fraction_digits: 0, are_all_whole: true }
    }
}

impl Scalars {
    pub(super) fn add(&mut self, text: &str, spelling: Spelling) {
        if self.kinds.is_empty() {
            return;
        }
        let text = text.trim();
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let whole_digits = unsigned.bytes().take_while(u8::is_ascii_digit).count();
        let is_whole = whole_digits == unsigned.len();
        self.kinds.retain(|kind| kind.holds(text, is_whole, spelling));
        self.whole_digits = self.whole_digits.max(whole_digits);
        self.fraction_digits = self.fraction_digits.max(exact::fraction(text).len());
        self.are_all_whole &= is_whole;
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.kinds.retain(|kind| other.kinds.contains(kind));
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.fraction_digits = self.fraction_digits.max(other.fraction_digits);
        self.are_all_whole &= other.are_all_whole;
    }

    pub(super) fn data_type(&self) -> DataType {
        let unit = match self.fraction_digits {
            0..=3 => Some(TimeUnit::Millisecond),
            4..=6 => Some(TimeUnit::Microsecond),
            _ => self.kinds.contains(&Kind::Recent).then_some(TimeUnit::Nanosecond),
        };
        let type_of = |kind: &Kind| match kind {
            Kind::Boolean => Some(DataType::Boolean),
            Kind::Integer => Some(DataType::Int64),
            Kind::Double => (!self.are_all_whole).then_some(DataType::Float64),
            Kind::Decimal => (self.whole_digits + self.fraction_digits <= 38)
                .then_some(DataType::Decimal128(38, self.fraction_digits as i8)),
            Kind::Date => Some(DataType::Date32),
            Kind::Instant => Some(DataType::Timestamp(unit?, Some(UTC.into()))),
            Kind::LocalTime => Some(DataType::Timestamp(unit?, None)),
            Kind::Recent => None,
        };
        self.kinds.iter().find_map(type_of).unwrap_or(DataType::Utf8)
    }
}

impl Kind {
    fn holds(self, text: &str, is_whole: bool, spelling: Spelling) -> bool {
        use Spelling::{Bare, Field, Label};
        let keeps = |of: DataType| exact::change(text, &of).is_none();
        let is_long = || is_whole && text.parse::<i64>().is_err();
        let is_time = |unit, clock| {
            spelling != Bare
                && parse::timestamp(text, unit, clock).is_ok()
                && keeps(DataType::Timestamp(TimeUnit::Nanosecond, None))
        };
        // In a text with no types, a long run of digits is an id.
        let is_number = spelling == Bare || (spelling == Field && !is_long());
        match self {
            Self::Boolean => matches!(spelling, Bare | Field) && parse::boolean(text).is_ok(),
            Self::Integer => {
                matches!(spelling, Bare | Field | Label)
                    && is_whole
                    && !is_long()
                    && keeps(DataType::Int64)
            }
            Self::Double => {
                is_number && parse::float::<f64>(text).is_ok() && keeps(DataType::Float64)
            }
            Self::Decimal => {
                is_number
                    && parse::decimal(text, 0, u128::MAX).is_ok()
                    && keeps(DataType::Decimal128(38, 38))
            }
            Self::Date => spelling != Bare && parse::date(text).is_ok() && keeps(DataType::Date32),
            Self::Instant => is_time(TimeUnit::Second, Clock::Instant),
            Self::LocalTime => is_time(TimeUnit::Second, Clock::Wall),
            Self::Recent => [Clock::Wall, Clock::Instant]
                .into_iter()
                .any(|it| is_time(TimeUnit::Nanosecond, it)),
        }
    }
}
