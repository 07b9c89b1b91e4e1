//! The `raw` format: a message is the bytes of one value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, PrimitiveArray, UInt8Array,
};
use arrow::compute::cast;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Fields, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type,
    Int64Type,
};

use super::convert::{Converter, Misfit, StoredAs};
use super::excerpt;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::types::type_name;

/// Flink's `raw.*` options.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RawFormat {
    is_big_endian: bool,
}

impl RawFormat {
    pub(super) fn from_options(options: &mut Options) -> Result<Self> {
        options.take_choice("raw.charset", &[("UTF-8", ()), ("UTF8", ())])?;
        let orders = [("big-endian", true), ("little-endian", false)];
        Ok(Self { is_big_endian: options.take_choice("raw.endianness", &orders)?.unwrap_or(true) })
    }

    pub(super) fn check(columns: &Fields) -> Result<()> {
        use DataType::*;
        let [column] = &columns[..] else {
            let names: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
            let message =
                format!("the 'raw' format holds one column, not `{}`", names.join("`, `"));
            return Err(Error::script(message));
        };
        match column.data_type() {
            Utf8 | Binary | Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 => Ok(()),
            other => Err(Error::script(format!(
                "the 'raw' format cannot hold `{}`, whose type is {}",
                column.name(),
                type_name(other)
            ))),
        }
    }

    /// `to` has passed [`Self::check`].
    pub(super) fn decode(self, messages: &BinaryArray, to: &DataType) -> Result<ArrayRef, Misfit> {
        Ok(match to {
            DataType::Boolean => {
                let bytes: UInt8Array = self.numbers(messages, to, u8::from_le_bytes)?;
                Arc::new(BooleanArray::from_unary(&bytes, |byte| byte != 0))
            }
            DataType::Int8 => {
                Arc::new(self.numbers::<Int8Type, _>(messages, to, i8::from_le_bytes)?)
            }
            DataType::Int16 => {
                Arc::new(self.numbers::<Int16Type, _>(messages, to, i16::from_le_bytes)?)
            }
            DataType::Int32 => {
                Arc::new(self.numbers::<Int32Type, _>(messages, to, i32::from_le_bytes)?)
            }
            DataType::Int64 => {
                Arc::new(self.numbers::<Int64Type, _>(messages, to, i64::from_le_bytes)?)
            }
            DataType::Float32 => {
                Arc::new(self.numbers::<Float32Type, _>(messages, to, f32::from_le_bytes)?)
            }
            DataType::Float64 => {
                Arc::new(self.numbers::<Float64Type, _>(messages, to, f64::from_le_bytes)?)
            }
            _ => Converter::new(StoredAs::Typed).convert(&(Arc::new(messages.clone()) as _), to)?,
        })
    }

    fn numbers<T: ArrowPrimitiveType, const WIDTH: usize>(
        self,
        messages: &BinaryArray,
        to: &DataType,
        from_le_bytes: fn([u8; WIDTH]) -> T::Native,
    ) -> Result<PrimitiveArray<T>, Misfit> {
        let number = |row, bytes: &[u8]| match <[u8; WIDTH]>::try_from(bytes) {
            Ok(bytes) => Ok(from_le_bytes(self.ordered(bytes))),
            Err(_) => {
                let (shown, length, name) = (excerpt(bytes), bytes.len(), type_name(to));
                let message = format!("{shown} has {length} bytes, but a raw {name} has {WIDTH}");
                Err(Misfit::new(Some(row), Error::data(message)))
            }
        };
        let messages = messages.iter().enumerate();
        messages.map(|(row, bytes)| bytes.map(|bytes| number(row, bytes)).transpose()).collect()
    }

    pub(super) fn encode(self, column: &ArrayRef) -> Result<BinaryArray> {
        Ok(match column.data_type() {
            DataType::Boolean => self.encode(&cast(column, &DataType::Int8)?)?,
            DataType::Int8 => self.bytes::<Int8Type, _>(column, i8::to_le_bytes),
            DataType::Int16 => self.bytes::<Int16Type, _>(column, i16::to_le_bytes),
            DataType::Int32 => self.bytes::<Int32Type, _>(column, i32::to_le_bytes),
            DataType::Int64 => self.bytes::<Int64Type, _>(column, i64::to_le_bytes),
            DataType::Float32 => self.bytes::<Float32Type, _>(column, f32::to_le_bytes),
            DataType::Float64 => self.bytes::<Float64Type, _>(column, f64::to_le_bytes),
            _ => cast(column, &DataType::Binary)?.as_binary().clone(),
        })
    }

    fn bytes<T: ArrowPrimitiveType, const WIDTH: usize>(
        self,
        column: &ArrayRef,
        to_le_bytes: fn(T::Native) -> [u8; WIDTH],
    ) -> BinaryArray {
        let numbers = column.as_primitive::<T>().iter();
        numbers.map(|number| Some(self.ordered(to_le_bytes(number?)))).collect()
    }

    /// From little-endian to the format's order, or back.
    fn ordered<const WIDTH: usize>(self, mut bytes: [u8; WIDTH]) -> [u8; WIDTH] {
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }
}
