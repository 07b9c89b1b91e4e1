//! Numbering the distinct values of one column. Floats are equal if their bits are, as in Flink.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, DictionaryArray, StringArray, make_array,
    new_null_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type};
use datafusion::common::{Result, exec_datafusion_err};

use super::numbering::Words;
use super::strings::Strings;
use crate::state::row_format::RowFormat;

pub(super) struct ColumnKeys {
    of: DataType,
    values: Values,
    /// The last dictionary seen and the number of each entry. The batches of a Parquet row group
    /// share one, so a row costs a look-up in an array rather than the hash of a string.
    dictionary: Option<(ArrayData, Vec<usize>)>,
}

enum Values {
    Four(Words),
    Eight(Words),
    Texts(Strings),
    /// Any other type, in Arrow's row format.
    Rows(Strings, RowFormat),
}

impl ColumnKeys {
    pub(super) fn new(of: &DataType) -> Result<Self> {
        let values = match (of, of.primitive_width()) {
            (DataType::Utf8, _) => Values::Texts(Strings::new()),
            (DataType::Interval(_), _) => Values::rows(of)?,
            (_, Some(4)) => Values::Four(Words::new()),
            (_, Some(8)) => Values::Eight(Words::new()),
            _ => Values::rows(of)?,
        };
        Ok(Self { of: of.clone(), values, dictionary: None })
    }

    pub(super) fn len(&self) -> usize {
        match &self.values {
            Values::Four(words) | Values::Eight(words) => words.keys().len(),
            Values::Texts(strings) | Values::Rows(strings, _) => strings.len(),
        }
    }

    pub(super) fn reserve(&mut self, more: usize) {
        match &mut self.values {
            Values::Four(words) | Values::Eight(words) => words.reserve(more),
            Values::Texts(strings) | Values::Rows(strings, _) => strings.reserve(more),
        }
    }

    /// Only values of eight bytes are found without a pass over the column.
    pub(super) fn prefetch(&self, column: &ArrayRef) {
        if let Values::Eight(words) = &self.values
            && column.data_type() == &self.of
        {
            words.prefetch(&column.to_data().buffer(0)[..column.len()]);
        }
    }

    /// The number of each row's value.
    pub(super) fn intern(&mut self, column: &ArrayRef) -> Result<Vec<usize>> {
        if let Some(encoded) = column.as_dictionary_opt::<Int32Type>()
            && encoded.values().data_type() == &self.of
            && let Some(ids) = self.intern_encoded(encoded)?
        {
            return Ok(ids);
        }
        let is_plain = column.data_type() == &self.of;
        let column = if is_plain { column } else { &cast(column, &self.of)? };
        let (rows, nulls) = (column.len(), column.nulls());
        Ok(match &mut self.values {
            Values::Four(words) => {
                let data = column.to_data();
                let values = data.buffer::<u32>(0)[..rows].iter().map(|value| u64::from(*value));
                words.intern(&values.collect::<Vec<_>>(), nulls)
            }
            Values::Eight(words) => words.intern(&column.to_data().buffer(0)[..rows], nulls),
            Values::Texts(strings) => {
                strings.intern_array(&column.as_string::<i32>().clone().into())
            }
            Values::Rows(strings, format) => {
                let encoded = format.encode(std::slice::from_ref(column))?;
                strings.intern(rows, |row| encoded.row(row).data())
            }
        })
    }

    /// `None` if the dictionary is too large for so few rows to be worth numbering.
    fn intern_encoded(
        &mut self,
        encoded: &DictionaryArray<Int32Type>,
    ) -> Result<Option<Vec<usize>>> {
        let entries = encoded.values().to_data();
        let entry_ids = match self.dictionary.take() {
            Some((known, entry_ids)) if known.ptr_eq(&entries) => entry_ids,
            _ if entries.len() > 4 * encoded.len() => return Ok(None),
            _ => self.intern(encoded.values())?,
        };
        // The code of a NULL may be any number.
        let (codes, by_code) = (encoded.keys(), entry_ids.as_slice());
        let id_of = |code: &i32| by_code.get(*code as usize).copied().unwrap_or(0);
        let mut ids: Vec<_> = codes.values().iter().map(id_of).collect();
        if let Some(nulls) = codes.nulls().filter(|nulls| nulls.null_count() > 0) {
            let null = self.intern(&new_null_array(&self.of, 1))?[0];
            (!nulls.inner()).set_indices().for_each(|row| ids[row] = null);
        }
        self.dictionary = Some((entries, entry_ids));
        Ok(Some(ids))
    }

    /// The values with the given numbers.
    pub(super) fn take(&self, ids: &[u32]) -> Result<ArrayRef> {
        let nulls = |null: Option<usize>| {
            let null = null.map(|null| null as u32).filter(|null| ids.contains(null))?;
            Some(NullBuffer::from_iter(ids.iter().map(|id| *id != null)))
        };
        let primitives = |values, null| -> Result<ArrayRef> {
            let data = ArrayData::builder(self.of.clone()).len(ids.len()).add_buffer(values);
            Ok(make_array(data.nulls(nulls(null)).build()?))
        };
        let places = ids.iter().map(|id| *id as usize);
        match &self.values {
            Values::Four(words) => primitives(
                Buffer::from_vec(places.map(|id| words.keys()[id] as u32).collect()),
                words.null(),
            ),
            Values::Eight(words) => primitives(
                Buffer::from_vec(places.map(|id| words.keys()[id]).collect()),
                words.null(),
            ),
            Values::Texts(keys) => {
                let texts = places.map(|id| keys.get(id));
                let size_bytes: usize = texts.clone().map(<[u8]>::len).sum();
                i32::try_from(size_bytes).map_err(|_| {
                    exec_datafusion_err!("the keys of one window have over 2 GB of text")
                })?;
                let mut bytes = Vec::with_capacity(size_bytes);
                texts.clone().for_each(|text| bytes.extend_from_slice(text));
                let offsets = OffsetBuffer::from_lengths(texts.map(<[u8]>::len));
                let texts = BinaryArray::try_new(offsets, bytes.into(), nulls(keys.null()))?;
                Ok(Arc::new(StringArray::try_from_binary(texts)?))
            }
            Values::Rows(keys, format) => {
                Ok(format.decode(places.map(|id| keys.get(id)))?.remove(0))
            }
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        match &self.values {
            Values::Four(words) | Values::Eight(words) => words.size_bytes(),
            Values::Texts(strings) | Values::Rows(strings, _) => strings.size_bytes(),
        }
    }
}

impl Values {
    fn rows(of: &DataType) -> Result<Self> {
        Ok(Self::Rows(Strings::new(), RowFormat::of(of)?))
    }
}
