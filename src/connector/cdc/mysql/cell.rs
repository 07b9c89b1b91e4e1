//! A value from a query or from the binlog, in the one form that its column's [`Kind`] has.

use std::net::{Ipv4Addr, Ipv6Addr};

use chrono::{DateTime, Datelike, Timelike};
use mysql_async::Value;
use mysql_common::binlog::value::BinlogValue;
use mysql_common::constants::ColumnType::{self, *};
use mysql_common::io::ParseBuf;

use super::describe::base_type;
use super::json;
use crate::connector::cdc::table::{Calendar, Column, Kind};

/// How the binlog stores a column.
#[derive(Debug, Clone)]
pub(super) struct Storage {
    pub(super) of: ColumnType,
    /// Its length, digits or the like, which differs by type.
    pub(super) meta: Vec<u8>,
}

/// A value of a query. `None` is NULL.
pub(super) fn of_query(column: &Column, value: Value) -> Option<Vec<u8>> {
    let text = match (value, &column.kind) {
        (Value::NULL, _) => return None,
        (Value::Int(number), _) => itoa::Buffer::new().format(number).to_owned(),
        (Value::UInt(number), _) => itoa::Buffer::new().format(number).to_owned(),
        (Value::Float(number), _) => format!("{number:?}"),
        (Value::Double(number), _) => format!("{number:?}"),
        (Value::Date(year, month, day, ..), Kind::Calendar { calendar: Calendar::Date, .. }) => {
            format!("{year:04}-{month:02}-{day:02}")
        }
        (Value::Date(year, month, day, hour, minute, second, micros), kind) => {
            let fraction = fraction(micros, kind);
            format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{fraction}")
        }
        (Value::Time(is_negative, days, hours, minutes, seconds, micros), kind) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            format!("{sign}{hours:02}:{minutes:02}:{seconds:02}{}", fraction(micros, kind))
        }
        (Value::Bytes(digits), Kind::Decimal) => return Some(without_leading_zeros(digits)),
        (Value::Bytes(text), Kind::Json) => json::compact(&String::from_utf8_lossy(&text)),
        (Value::Bytes(text), Kind::Plain) => {
            // MariaDB and Rust shorten an IPv6 address by different rules.
            let text = String::from_utf8_lossy(&text);
            text.parse::<Ipv6Addr>().map_or_else(|_| text.into_owned(), |it| it.to_string())
        }
        (Value::Bytes(bytes), _) => return Some(bytes),
    };
    Some(text.into_bytes())
}

fn fraction(micros: u32, kind: &Kind) -> String {
    match kind {
        Kind::Calendar { digits: digits @ 1.., .. } | Kind::Time { digits: digits @ 1.. } => {
            let width = usize::from(*digits);
            format!(".{:0width$}", micros / 10u32.pow(6 - u32::from(*digits)))
        }
        _ => String::new(),
    }
}

fn without_leading_zeros(mut digits: Vec<u8>) -> Vec<u8> {
    let start = usize::from(digits.starts_with(b"-"));
    let zeros = digits[start..].windows(2).take_while(|it| it[0] == b'0' && it[1] != b'.').count();
    digits.drain(start..start + zeros);
    digits
}

impl Storage {
    fn meta(&self, at: usize) -> usize {
        self.meta.get(at).copied().unwrap_or(0).into()
    }

    /// Whether a column of the server's type `type_name` is stored so.
    pub(super) fn suits(&self, type_name: &str) -> bool {
        let base = base_type(type_name);
        let names: &[&str] = match self.of {
            MYSQL_TYPE_TINY => &["tinyint"],
            MYSQL_TYPE_SHORT => &["smallint"],
            MYSQL_TYPE_INT24 => &["mediumint"],
            MYSQL_TYPE_LONG => &["int"],
            MYSQL_TYPE_LONGLONG => &["bigint"],
            MYSQL_TYPE_YEAR => &["year"],
            MYSQL_TYPE_FLOAT => &["float"],
            MYSQL_TYPE_DOUBLE => &["double"],
            MYSQL_TYPE_NEWDECIMAL => &["decimal"],
            MYSQL_TYPE_NEWDATE => &["date"],
            MYSQL_TYPE_TIME | MYSQL_TYPE_TIME2 => &["time"],
            MYSQL_TYPE_DATETIME | MYSQL_TYPE_DATETIME2 => &["datetime"],
            MYSQL_TYPE_TIMESTAMP | MYSQL_TYPE_TIMESTAMP2 => &["timestamp"],
            MYSQL_TYPE_ENUM => &["enum"],
            MYSQL_TYPE_SET => &["set"],
            MYSQL_TYPE_BIT => &["bit"],
            MYSQL_TYPE_JSON => &["json"],
            MYSQL_TYPE_STRING => &["char", "binary", "uuid", "inet4", "inet6"],
            MYSQL_TYPE_VARCHAR => &["varchar", "varbinary", "vector"],
            MYSQL_TYPE_BLOB => return base.ends_with("text") || base.ends_with("blob"),
            _ => return true,
        };
        names.contains(&base)
    }

    /// Takes one value off `data`. Gives it whole, and without the length that it may begin with.
    pub(super) fn take<'a>(&self, data: &mut &'a [u8]) -> Option<[&'a [u8]; 2]> {
        let fraction_bytes = self.meta(0).div_ceil(2);
        let (prefix, fixed) = match self.of {
            MYSQL_TYPE_TINY | MYSQL_TYPE_YEAR => (0, 1),
            MYSQL_TYPE_SHORT => (0, 2),
            MYSQL_TYPE_INT24 | MYSQL_TYPE_NEWDATE | MYSQL_TYPE_TIME => (0, 3),
            MYSQL_TYPE_LONG | MYSQL_TYPE_FLOAT | MYSQL_TYPE_TIMESTAMP => (0, 4),
            MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE | MYSQL_TYPE_DATETIME => (0, 8),
            MYSQL_TYPE_TIME2 => (0, 3 + fraction_bytes),
            MYSQL_TYPE_TIMESTAMP2 => (0, 4 + fraction_bytes),
            MYSQL_TYPE_DATETIME2 => (0, 5 + fraction_bytes),
            MYSQL_TYPE_NEWDECIMAL if self.meta(1) <= self.meta(0) => {
                (0, mysql_common::binlog::decimal::decimal_bin_size(self.meta(0), self.meta(1)))
            }
            MYSQL_TYPE_BIT => (0, self.meta(1) + self.meta(0).div_ceil(8)),
            MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => (0, self.meta(1)),
            MYSQL_TYPE_VARCHAR => (1 + usize::from(self.meta(1) > 0), 0),
            // The high bits of a CHAR's longest length are hidden, inverted, in its type.
            MYSQL_TYPE_STRING => (1 + usize::from(self.meta(0) & 0x30 != 0x30), 0),
            MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_JSON | MYSQL_TYPE_VECTOR => {
                (self.meta(0), 0)
            }
            _ => return None,
        };
        let whole =
            data.split_off(..prefix + fixed + little_endian(data.get(..prefix)?) as usize)?;
        Some([whole, &whole[prefix..]])
    }

    /// The value that [`Self::take`] gave. `None` if it is malformed.
    pub(super) fn read(&self, column: &Column, [whole, bytes]: [&[u8]; 2]) -> Option<Vec<u8>> {
        let value = match self.of {
            MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG
            | MYSQL_TYPE_LONGLONG => {
                let (number, unused_bits) = (little_endian(bytes), 64 - 8 * bytes.len());
                match column.kind {
                    Kind::Integer { is_unsigned: true } => Value::UInt(number),
                    _ => Value::Int((number << unused_bits).cast_signed() >> unused_bits),
                }
            }
            MYSQL_TYPE_ENUM | MYSQL_TYPE_SET => Value::UInt(little_endian(bytes)),
            MYSQL_TYPE_BIT => Value::UInt(big_endian(bytes)),
            MYSQL_TYPE_YEAR => {
                Value::UInt(if bytes == [0] { 0 } else { 1900 + little_endian(bytes) })
            }
            MYSQL_TYPE_TIMESTAMP => instant(little_endian(bytes), 0)?,
            MYSQL_TYPE_TIMESTAMP2 => {
                instant(big_endian(&bytes[..4]), micros(big_endian(&bytes[4..]), bytes.len() - 4))?
            }
            MYSQL_TYPE_TIME2 => time(bytes),
            MYSQL_TYPE_STRING => return padded(column, bytes),
            MYSQL_TYPE_VARCHAR | MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_VECTOR => {
                return Some(bytes.to_vec());
            }
            _ => match ParseBuf(whole).parse((self.of, self.meta.as_slice(), false, false)).ok()? {
                BinlogValue::Value(value) => value,
                BinlogValue::Jsonb(value) => Value::Bytes(json::text(value)?.into_bytes()),
                BinlogValue::JsonDiff(_) => return None,
            },
        };
        of_query(column, value)
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// Each byte of a fraction has two digits.
fn micros(fraction: u64, bytes: usize) -> u32 {
    (fraction * 100u64.pow(3u32.saturating_sub(bytes as u32))) as u32
}

fn instant(seconds: u64, micros: u32) -> Option<Value> {
    if (seconds, micros) == (0, 0) {
        return Some(Value::Date(0, 0, 0, 0, 0, 0, 0));
    }
    let time = DateTime::from_timestamp(seconds.cast_signed(), 0)?;
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|it| it as u8);
    Some(Value::Date(time.year() as u16, month, day, hour, minute, second, micros))
}

/// One number with an offset, whose bits are hours, minutes, seconds and a fraction. The crate's
/// own reader overflows on a negative time with one or two digits.
fn time(bytes: &[u8]) -> Value {
    let (fraction_bytes, zero) = (bytes.len() - 3, 1 << (8 * bytes.len() - 1));
    let size = big_endian(bytes).abs_diff(zero);
    let (clock, fraction) = (size >> (8 * fraction_bytes), size % (1 << (8 * fraction_bytes)));
    let (hours, minutes, seconds) = (clock >> 12 & 0x3ff, clock >> 6 & 0x3f, clock & 0x3f);
    let (days, hours) = ((hours / 24) as u32, (hours % 24) as u8);
    Value::Time(
        big_endian(bytes) < zero,
        days,
        hours,
        minutes as u8,
        seconds as u8,
        micros(fraction, fraction_bytes),
    )
}

/// The binlog leaves out the zeros that a value of fixed length ends with.
fn padded(column: &Column, bytes: &[u8]) -> Option<Vec<u8>> {
    let with_len = |len: usize| {
        let mut bytes = bytes.to_vec();
        bytes.resize(len.max(bytes.len()), 0);
        bytes
    };
    let text = match (&column.kind, column.type_name.as_str()) {
        (Kind::Bytes { min_len }, _) => return Some(with_len(*min_len)),
        (_, "uuid") => uuid::Uuid::from_slice(&with_len(16)).ok()?.to_string(),
        (_, "inet6") => Ipv6Addr::from(<[u8; 16]>::try_from(with_len(16)).ok()?).to_string(),
        (_, "inet4") => Ipv4Addr::from(<[u8; 4]>::try_from(with_len(4)).ok()?).to_string(),
        _ => return Some(bytes.to_vec()),
    };
    Some(text.into_bytes())
}
