//! What the values of a flat column's pages are put into.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, DictionaryArray, Int32Array, make_array};
use arrow::array::{BinaryBuilder, StringArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use parquet::basic::Type as PhysicalType;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::ColumnDescriptor;

use super::hybrid::Run;
use crate::connector::filesystem::parquet::footer::damaged;

const OUTSIDE_DICTIONARY: &str = "a page has a position that its dictionary lacks";

/// Collects the values of a batch, without its NULLs.
pub(super) trait Values: Send {
    /// The bytes of a value in a plain page, if all have as many.
    fn width(&self) -> Option<usize>;

    fn set_dictionary(&mut self, bytes: &[u8], count: usize) -> Result<()>;

    fn reserve(&mut self, rows: usize);

    fn add_plain(&mut self, bytes: &[u8]);

    fn add_positions(&mut self, positions: Run) -> Result<()>;

    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef>;
}

/// What collects the values of `column` as the type `to`, if that needs no conversion but widening.
pub(super) fn values_for(column: &ColumnDescriptor, to: &DataType) -> Option<Box<dyn Values>> {
    use DataType::*;
    use PhysicalType::*;
    Some(match (column.physical_type(), to, usize::try_from(column.type_length()).unwrap_or(0)) {
        (INT32, Int32 | Date32, _) | (FLOAT, Float32, _) => Numbers::<i32, i32>::boxed(4, to),
        (INT64, Int64 | Timestamp(..), _) | (DOUBLE, Float64, _) => {
            Numbers::<i64, i64>::boxed(8, to)
        }
        (INT32, Decimal128(..), _) => Numbers::<i32, i128>::boxed(4, to),
        (INT64, Decimal128(..), _) => Numbers::<i64, i128>::boxed(8, to),
        (FIXED_LEN_BYTE_ARRAY, Decimal128(..), width @ 1..=8) => {
            Numbers::<Narrow, i128>::boxed(width, to)
        }
        (FIXED_LEN_BYTE_ARRAY, Decimal128(..), width @ 9..=16) => {
            Numbers::<Wide, i128>::boxed(width, to)
        }
        (BYTE_ARRAY, Dictionary(keys, values), _) if (&**keys, &**values) == (&Int32, &Utf8) => {
            Box::new(Texts { dictionary: Arc::new(StringArray::new_null(0)), keys: Vec::new() })
        }
        _ => return None,
    })
}

/// How a number is stored.
trait Stored: 'static {
    /// What a dictionary keeps it as. The narrower that is, the more of it stays in the cache.
    type Number: Copy + Default + Send;

    fn numbers(bytes: &[u8], width: usize) -> impl Iterator<Item = Self::Number>;
}

impl Stored for i32 {
    type Number = Self;

    fn numbers(bytes: &[u8], _: usize) -> impl Iterator<Item = Self> {
        bytes.as_chunks().0.iter().copied().map(Self::from_le_bytes)
    }
}

impl Stored for i64 {
    type Number = Self;

    fn numbers(bytes: &[u8], _: usize) -> impl Iterator<Item = Self> {
        bytes.as_chunks().0.iter().copied().map(Self::from_le_bytes)
    }
}

/// A decimal of up to eight bytes, the most significant first.
struct Narrow;

impl Stored for Narrow {
    type Number = i64;

    fn numbers(bytes: &[u8], width: usize) -> impl Iterator<Item = i64> {
        bytes.chunks_exact(width).map(|value| {
            let sign = i64::from(value[0].cast_signed() >> 7);
            value.iter().fold(sign, |all, byte| all << 8 | i64::from(*byte))
        })
    }
}

/// A decimal of up to sixteen.
struct Wide;

impl Stored for Wide {
    type Number = i128;

    fn numbers(bytes: &[u8], width: usize) -> impl Iterator<Item = i128> {
        bytes.chunks_exact(width).map(move |value| {
            let [high, low] = [value.first_chunk(), value.last_chunk()]
                .map(|word| word.copied().map_or(0, i64::from_be_bytes));
            i128::from(high >> (8 * (16 - width))) << 64 | i128::from(low.cast_unsigned())
        })
    }
}

/// Floats are collected as the integers with their bits.
struct Numbers<S: Stored, T> {
    width: usize,
    to: DataType,
    dictionary: Vec<S::Number>,
    values: Vec<T>,
}

impl<S: Stored, T: ArrowNativeType + From<S::Number>> Numbers<S, T> {
    fn boxed(width: usize, to: &DataType) -> Box<dyn Values> {
        Box::new(Self { width, to: to.clone(), dictionary: Vec::new(), values: Vec::new() })
    }
}

impl<S: Stored, T: ArrowNativeType + From<S::Number>> Values for Numbers<S, T> {
    fn width(&self) -> Option<usize> {
        Some(self.width)
    }

    fn set_dictionary(&mut self, bytes: &[u8], count: usize) -> Result<()> {
        let bytes = bytes.get(..count * self.width).ok_or_else(short_dictionary)?;
        self.dictionary = S::numbers(bytes, self.width).collect();
        Ok(())
    }

    fn reserve(&mut self, rows: usize) {
        self.values.reserve_exact(rows);
    }

    fn add_plain(&mut self, bytes: &[u8]) {
        self.values.extend(S::numbers(bytes, self.width).map(T::from));
    }

    fn add_positions(&mut self, positions: Run) -> Result<()> {
        let (dictionary, mut is_outside) = (self.dictionary.as_slice(), false);
        let mut number = |position: &u32| {
            T::from(dictionary.get(*position as usize).copied().unwrap_or_else(|| {
                std::hint::cold_path();
                is_outside = true;
                S::Number::default()
            }))
        };
        match positions {
            Run::Packed(positions) => self.values.extend(positions.iter().map(number)),
            Run::Repeated { value, count } => {
                self.values.extend(std::iter::repeat_n(number(&value), count));
            }
        }
        if is_outside { Err(damaged(OUTSIDE_DICTIONARY)) } else { Ok(()) }
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let values = spread(std::mem::take(&mut self.values), nulls.as_ref());
        let data = ArrayData::builder(self.to.clone()).len(values.len()).nulls(nulls);
        Ok(make_array(data.add_buffer(Buffer::from_vec(values)).build()?))
    }
}

/// Texts that stay positions in their dictionary.
struct Texts {
    dictionary: ArrayRef,
    keys: Vec<i32>,
}

impl Values for Texts {
    fn width(&self) -> Option<usize> {
        None
    }

    fn set_dictionary(&mut self, mut bytes: &[u8], count: usize) -> Result<()> {
        let mut texts = BinaryBuilder::with_capacity(count.min(bytes.len() / 4), bytes.len());
        for _ in 0..count {
            let (length, rest) = bytes.split_first_chunk().ok_or_else(short_dictionary)?;
            let text = rest.split_at_checked(u32::from_le_bytes(*length) as usize);
            let (text, rest) = text.ok_or_else(short_dictionary)?;
            texts.append_value(text);
            bytes = rest;
        }
        let texts = StringArray::try_from_binary(texts.finish());
        self.dictionary = Arc::new(texts.map_err(|_| damaged("a text is not UTF-8"))?);
        Ok(())
    }

    fn reserve(&mut self, rows: usize) {
        self.keys.reserve_exact(rows);
    }

    /// It has no width, so it is given no plain page.
    fn add_plain(&mut self, _: &[u8]) {}

    fn add_positions(&mut self, positions: Run) -> Result<()> {
        match positions {
            Run::Packed(positions) => self.keys.extend(positions.iter().map(|it| it.cast_signed())),
            Run::Repeated { value, count } => {
                self.keys.extend(std::iter::repeat_n(value.cast_signed(), count));
            }
        }
        Ok(())
    }

    fn finish(&mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let keys = spread(std::mem::take(&mut self.keys), nulls.as_ref());
        // The key beneath a NULL must be a position too.
        let dictionary = match self.dictionary.is_empty() && is_all_null(nulls.as_ref()) {
            true => Arc::new(StringArray::from(vec![""])),
            false => Arc::clone(&self.dictionary),
        };
        let texts = DictionaryArray::try_new(Int32Array::new(keys.into(), nulls), dictionary);
        Ok(Arc::new(texts.map_err(|_| damaged(OUTSIDE_DICTIONARY))?))
    }
}

fn is_all_null(nulls: Option<&NullBuffer>) -> bool {
    nulls.is_some_and(|nulls| nulls.null_count() == nulls.len())
}

/// Puts each value at its row, and zero at the NULLs.
fn spread<T: Copy + Default>(values: Vec<T>, nulls: Option<&NullBuffer>) -> Vec<T> {
    let Some(nulls) = nulls else { return values };
    let mut rows = vec![T::default(); nulls.len()];
    nulls.valid_indices().zip(values).for_each(|(row, value)| rows[row] = value);
    rows
}

fn short_dictionary() -> ParquetError {
    damaged("a dictionary has fewer values than it states")
}
