//! Digests, hash codes, and spellings in other bases.

use std::fmt::Write;
use std::net::Ipv4Addr;

use arrow::datatypes::{DataType, Int32Type, Int64Type};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use sha2::Digest;
use uuid::Uuid;

use super::table::FunctionTable;
use crate::error::{Error, Result};
use crate::sql::expr::call::Param::{Bytes, Integer, Text};
use crate::sql::expr::call::{Call, Typed, sql_name};
use crate::sql::expr::rows::{Cell, Miss, Row};
use crate::sql::expr::site::shortened;

pub(super) const FUNCTIONS: FunctionTable = &[
    ("MD5", digest::<md5::Md5>),
    ("SHA1", digest::<sha1::Sha1>),
    ("SHA224", digest::<sha2::Sha224>),
    ("SHA256", digest::<sha2::Sha256>),
    ("SHA384", digest::<sha2::Sha384>),
    ("SHA512", digest::<sha2::Sha512>),
    ("SHA2", sha2_of_length),
    ("HASH_CODE", hash_code),
    ("UUID", |call| {
        call.takes(&[])?.volatile(DataType::Utf8, |rows| {
            rows.texts(|_, out| Ok(write!(out, "{}", Uuid::new_v4())?))
        })
    }),
    ("BIN", |call| {
        call.takes(&[Integer])?.text(|row, out| Ok(write!(out, "{:b}", row.integer(0)?)?))
    }),
    ("HEX", hex),
    ("TO_BASE64", |call| {
        let call = call.takes(&[Bytes])?;
        call.text(|row, out| row.bytes(0).map(|text| STANDARD.encode_string(text, out)))
    }),
    ("FROM_BASE64", from_base64),
    ("INET_ATON", address_number),
    ("INET_NTOA", |call| {
        call.takes(&[Integer])?.text(|row, out| {
            let number = u32::try_from(row.integer(0)?).map_err(|_| Miss::Null)?;
            Ok(write!(out, "{}", Ipv4Addr::from(number))?)
        })
    }),
];

fn digest<D: Digest + 'static>(call: Call) -> Result<Typed> {
    call.takes(&[Bytes])?.text(write_digest::<D>)
}

fn write_digest<D: Digest>(row: Row, out: &mut String) -> Cell<()> {
    Ok(D::digest(row.bytes(0)?).iter().try_for_each(|byte| write!(out, "{byte:02x}"))?)
}

fn sha2_of_length(call: Call) -> Result<Typed> {
    let unknown = |bits| format!("SHA2 has 224, 256, 384 or 512 bits, not {bits}");
    let mut call = call.takes(&[Bytes, Integer])?;
    let (name, bind): (_, super::Binder) = match call.constant_integer(1) {
        Some(224) => ("SHA224", digest::<sha2::Sha224>),
        Some(256) => ("SHA256", digest::<sha2::Sha256>),
        Some(384) => ("SHA384", digest::<sha2::Sha384>),
        Some(512) => ("SHA512", digest::<sha2::Sha512>),
        Some(bits) => return Err(Error::script(unknown(bits))),
        None => {
            return call.text(move |row, out| match row.integer(1)? {
                224 => write_digest::<sha2::Sha224>(row, out),
                256 => write_digest::<sha2::Sha256>(row, out),
                384 => write_digest::<sha2::Sha384>(row, out),
                512 => write_digest::<sha2::Sha512>(row, out),
                bits => Err(Error::data(unknown(bits)).into()),
            });
        }
    };
    call.args.truncate(1);
    bind(Call { name, ..call })
}

/// Java's `hashCode`, without its sign for a string.
fn hash_code(mut call: Call) -> Result<Typed> {
    match call.type_of(0) {
        DataType::Int8 | DataType::Int16 | DataType::Int32 if call.args.len() == 1 => {
            Ok(call.args.remove(0).arrow_cast(&DataType::Int32))
        }
        DataType::Int64 => call
            .takes(&[Integer])?
            .number::<Int32Type>(|row| row.integer(0).map(|value| (value ^ (value >> 32)) as i32)),
        of if !Text.accepts(&of) && call.args.len() == 1 => {
            Err(Error::unsupported(format!("HASH_CODE of {} is not supported", sql_name(&of))))
        }
        _ => call.takes(&[Text])?.number::<Int32Type>(|row| {
            let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
            Ok(row.text(0)?.encode_utf16().fold(0, step).wrapping_abs())
        }),
    }
}

fn hex(call: Call) -> Result<Typed> {
    if call.type_of(0).is_integer() {
        return call.takes(&[Integer])?.text(|row, out| Ok(write!(out, "{:X}", row.integer(0)?)?));
    }
    call.takes(&[Text])?
        .text(|row, out| Ok(row.text(0)?.bytes().try_for_each(|byte| write!(out, "{byte:02X}"))?))
}

fn from_base64(call: Call) -> Result<Typed> {
    call.takes(&[Bytes])?.text(|row, out| {
        let text = String::from_utf8_lossy(row.bytes(0)?);
        let bytes = STANDARD_NO_PAD
            .decode(text.trim_end_matches('='))
            .map_err(|_| Error::data(format!("'{}' is not Base64", shortened(&text))))?;
        Ok(out.write_str(&String::from_utf8_lossy(&bytes))?)
    })
}

/// An IPv4 address as a number. Of fewer than four parts, the last is still the lowest byte.
fn address_number(call: Call) -> Result<Typed> {
    call.takes(&[Text])?.number::<Int64Type>(|row| {
        let byte =
            |part: &str| part.parse().ok().filter(|_| !part.starts_with('+')).ok_or(Miss::Null);
        let (mut parts, mut bytes) = (row.text(0)?.split('.'), [0_u8; 4]);
        bytes[3] = byte(parts.next_back().unwrap_or_default())?;
        for (position, part) in parts.enumerate() {
            *bytes[..3].get_mut(position).ok_or(Miss::Null)? = byte(part)?;
        }
        Ok(u32::from_be_bytes(bytes).into())
    })
}
