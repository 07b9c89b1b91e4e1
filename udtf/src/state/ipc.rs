//! Reading back the Arrow IPC streams that a job has written for itself.
//!
//! Arrow's `StreamWriter` writes any type, but its `StreamReader` refuses a schema that is nested
//! more than 60 deep, where a map counts twice. A checkpoint with such a type could not be
//! restored.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::{Message, root_as_message_with_opts};

/// Far more than any declared type needs, even inside the state of an aggregate.
const MAX_DEPTH: usize = 1024;

/// The marker that precedes the length of each message.
const CONTINUATION: [u8; 4] = [0xff; 4];

/// The batches of an Arrow IPC stream that is in memory.
pub struct IpcStream<'a> {
    rest: &'a [u8],
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
}

impl<'a> IpcStream<'a> {
    /// Reads the schema.
    ///
    /// # Errors
    /// If `bytes` do not begin with a schema.
    pub fn new(mut bytes: &'a [u8]) -> Result<Self, ArrowError> {
        let schema = next_message(&mut bytes)?.and_then(|(it, _)| it.header_as_schema());
        let schema = Arc::new(fb_to_schema(schema.ok_or_else(|| malformed("it has no schema"))?));
        Ok(Self { rest: bytes, schema, dictionaries: HashMap::new() })
    }

    /// The schema of its batches.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        while let Some((message, body)) = next_message(&mut self.rest)? {
            let (body, version) = (Buffer::from(body), message.version());
            if let Some(batch) = message.header_as_record_batch() {
                let (schema, known) = (self.schema(), &self.dictionaries);
                return read_record_batch(&body, batch, schema, known, None, &version).map(Some);
            }
            let dictionary = message.header_as_dictionary_batch();
            let dictionary =
                dictionary.ok_or_else(|| malformed("a message is of no known kind"))?;
            read_dictionary(&body, dictionary, &self.schema, &mut self.dictionaries, &version)?;
        }
        Ok(None)
    }
}

impl Iterator for IpcStream<'_> {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}

/// Takes a message and its body from the front of `bytes`.
fn next_message<'a>(bytes: &mut &'a [u8]) -> Result<Option<(Message<'a>, &'a [u8])>, ArrowError> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let mut take =
        |count: usize| bytes.split_off(..count).ok_or_else(|| malformed("it is cut off"));
    let length = take(8)?.strip_prefix(&CONTINUATION).and_then(|it| it.try_into().ok());
    let length = u32::from_le_bytes(length.ok_or_else(|| malformed("a message has no length"))?);
    if length == 0 {
        return Ok(None);
    }
    let message = parse(take(length as usize)?)?;
    Ok(Some((message, take(message.bodyLength() as usize)?)))
}

fn parse(bytes: &[u8]) -> Result<Message<'_>, ArrowError> {
    // Arrow does not export the type of these options, so the first attempt also names it.
    let mut options = Default::default();
    if let Ok(message) = root_as_message_with_opts(&options, bytes) {
        return Ok(message);
    }
    options.max_depth = MAX_DEPTH;
    root_as_message_with_opts(&options, bytes).map_err(|error| malformed(&error.to_string()))
}

fn malformed(reason: &str) -> ArrowError {
    ArrowError::IpcError(format!("a stream of rows is malformed: {reason}"))
}

#[cfg(test)]
mod tests {
    use arrow::array::{DictionaryArray, Int32Array, ListArray};
    use arrow::buffer::OffsetBuffer;
    use arrow::datatypes::{Field, Int32Type};

    use super::*;
    use crate::state::packing::{pack_columns, unpack_columns};

    #[test]
    fn deep_types_and_dictionaries_come_back() {
        let nest = |values: ArrayRef, _| {
            let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
            Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([1, 1]), values, None)) as _
        };
        let deep = (0..70).fold(Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef, nest);
        let cities: DictionaryArray<Int32Type> = ["Oslo", "上海"].into_iter().collect();
        let columns = vec![deep, Arc::new(cities) as ArrayRef];
        assert_eq!(unpack_columns(&pack_columns(columns.clone()).unwrap()).unwrap(), columns);
    }

    #[test]
    fn a_stream_that_is_cut_off_is_an_error() {
        let bytes = pack_columns(vec![Arc::new(Int32Array::from(vec![1, 2]))]).unwrap();
        for length in [0, 3, 20, bytes.len() - 9] {
            let error = unpack_columns(&bytes[..length]).unwrap_err().to_string();
            assert!(error.contains("malformed"), "{length}: {error}");
        }
    }
}
