//! Numbering the distinct values of one column. Floats are equal if their bits are, as in Flink.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryArray, DictionaryArray, StringArray, make_array,
    new_null_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int32Type};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, exec_datafusion_err};

use super::numbering::{List, Numbering, Strings, Words};

pub(super) struct ColumnKeys {
    of: DataType,
    values: Values,
    /// The last dictionary seen and the number of each entry. The batches of a Parquet row group
    /// share one, so a row costs a look-up in an array rather than the hash of a string.
    dictionary: Option<(ArrayData, Vec<usize>)>,
}

enum Values {
    Four(Numbering<Words>),
    Eight(Numbering<Words>),
    Texts(Numbering<Strings>),
    /// Any other type, in Arrow's row format.
    Rows(Numbering<Strings>, RowConverter),
}

impl ColumnKeys {
    pub(super) fn new(of: &DataType) -> Result<Self> {
        let values = match (of, of.primitive_width()) {
            (DataType::Utf8, _) => Values::Texts(Numbering::new()),
            (DataType::Interval(_), _) => Values::rows(of)?,
            (_, Some(4)) => Values::Four(Numbering::new()),
            (_, Some(8)) => Values::Eight(Numbering::new()),
            _ => Values::rows(of)?,
        };
        Ok(Self { of: of.clone(), values, dictionary: None })
    }

    pub(super) fn len(&self) -> usize {
        match &self.values {
            Values::Four(words) | Values::Eight(words) => words.keys.len(),
            Values::Texts(strings) | Values::Rows(strings, _) => strings.keys.len(),
        }
    }

    /// Appends the number of each row's value to `ids`.
    pub(super) fn intern(&mut self, column: &ArrayRef, ids: &mut Vec<usize>) -> Result<()> {
        if let Some(encoded) = column.as_dictionary_opt::<Int32Type>()
            && encoded.values().data_type() == &self.of
            && self.intern_encoded(encoded, ids)?
        {
            return Ok(());
        }
        let is_plain = column.data_type() == &self.of;
        let column = if is_plain { column } else { &cast(column, &self.of)? };
        let rows = (column.len(), column.nulls());
        match &mut self.values {
            Values::Four(words) => {
                let data = column.to_data();
                let values = data.buffer::<u32>(0);
                words.intern(rows, |row| values[row].into(), ids);
            }
            Values::Eight(words) => {
                let data = column.to_data();
                let values = data.buffer::<u64>(0);
                words.intern(rows, |row| values[row], ids);
            }
            Values::Texts(strings) => {
                let texts = column.as_string::<i32>();
                strings.intern(rows, |row| texts.value(row).as_bytes(), ids);
            }
            Values::Rows(strings, converter) => {
                let encoded = converter.convert_columns(std::slice::from_ref(column))?;
                strings.intern((column.len(), None), |row| encoded.row(row).data(), ids);
            }
        }
        Ok(())
    }

    /// False if the dictionary is too large for so few rows to be worth numbering.
    fn intern_encoded(
        &mut self,
        encoded: &DictionaryArray<Int32Type>,
        ids: &mut Vec<usize>,
    ) -> Result<bool> {
        let entries = encoded.values().to_data();
        let entry_ids = match self.dictionary.take() {
            Some((known, entry_ids)) if known.ptr_eq(&entries) => entry_ids,
            _ if entries.len() > 4 * encoded.len() => return Ok(false),
            _ => {
                let mut entry_ids = Vec::new();
                self.intern(encoded.values(), &mut entry_ids)?;
                entry_ids
            }
        };
        let (codes, before) = (encoded.keys(), ids.len());
        // The code of a NULL may be any number.
        let id_of = |code: &i32| entry_ids.get(*code as usize).copied().unwrap_or(0);
        ids.extend(codes.values().iter().map(id_of));
        if let Some(nulls) = codes.nulls().filter(|nulls| nulls.null_count() > 0) {
            let mut null_id = Vec::new();
            self.intern(&new_null_array(&self.of, 1), &mut null_id)?;
            (!nulls.inner()).set_indices().for_each(|row| ids[before + row] = null_id[0]);
        }
        self.dictionary = Some((entries, entry_ids));
        Ok(true)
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
            Values::Four(Numbering { keys: Words(words), null, .. }) => {
                primitives(Buffer::from_vec(places.map(|id| words[id] as u32).collect()), *null)
            }
            Values::Eight(Numbering { keys: Words(words), null, .. }) => {
                primitives(Buffer::from_vec(places.map(|id| words[id]).collect()), *null)
            }
            Values::Texts(Numbering { keys, null, .. }) => {
                let texts = places.map(|id| keys.get(id));
                let size_bytes: usize = texts.clone().map(<[u8]>::len).sum();
                i32::try_from(size_bytes).map_err(|_| {
                    exec_datafusion_err!("the keys of one window have over 2 GB of text")
                })?;
                let mut bytes = Vec::with_capacity(size_bytes);
                texts.clone().for_each(|text| bytes.extend_from_slice(text));
                let offsets = OffsetBuffer::from_lengths(texts.map(<[u8]>::len));
                let texts = BinaryArray::try_new(offsets, bytes.into(), nulls(*null))?;
                Ok(Arc::new(StringArray::try_from_binary(texts)?))
            }
            Values::Rows(Numbering { keys, .. }, converter) => {
                let parser = converter.parser();
                let columns =
                    converter.convert_rows(places.map(|id| parser.parse(keys.get(id))))?;
                // Dictionaries come back as their values.
                Ok(cast(&columns[0], &self.of)?)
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
        Ok(Self::Rows(Numbering::new(), RowConverter::new(vec![SortField::new(of.clone())])?))
    }
}
