//! The hidden last column that tells operators which rows may be late.
//!
//! It has two parts. The first is a row's watermark on arrival if the row is at or behind it, and
//! NULL if not. A row ahead of its watermark is late for nothing, so a batch in good order costs one
//! test of a null count. For the few operators that need it, every row has its watermark.
//!
//! The second is the [origin](super::dropped::Origin) of a row that is behind, which the operator
//! that finds it late hands to the monitor.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};

use super::Monitor;
use super::dropped::{LateRow, Origin};

const NAME: &str = "__lateness";

#[derive(Clone, Copy)]
pub(crate) struct Marks<'a> {
    pub(crate) watermarks: &'a Int64Array,
    pub(crate) origins: &'a ArrayRef,
}

impl<'a> Marks<'a> {
    pub(crate) fn field(monitor: &Monitor) -> FieldRef {
        let origins = Origin::none(monitor, 0);
        Arc::new(Field::new(NAME, DataType::Struct(parts(origins.data_type())), true))
    }

    /// Whether `field` is the hidden column of a job that keeps its dropped rows.
    pub(crate) fn hold_records(field: &Field) -> bool {
        field.name() == NAME && *field.data_type() == DataType::Struct(parts(&DataType::Binary))
    }

    pub(crate) fn position(schema: &Schema) -> Option<usize> {
        schema.fields().iter().rposition(|field| field.name() == NAME)
    }

    pub(crate) fn of(column: &'a ArrayRef) -> Self {
        let parts = column.as_struct();
        Self { watermarks: parts.column(0).as_primitive(), origins: parts.column(1) }
    }

    pub(crate) fn column(watermarks: Int64Array, origins: ArrayRef) -> ArrayRef {
        let fields = parts(origins.data_type());
        Arc::new(StructArray::new(fields, vec![Arc::new(watermarks), origins], None))
    }

    /// For rows that come from no table, or are not behind.
    pub(crate) fn without_origins(watermarks: Int64Array, monitor: &Monitor) -> ArrayRef {
        let origins = Origin::none(monitor, watermarks.len());
        Self::column(watermarks, origins)
    }

    /// Whether no row has a watermark.
    pub(crate) fn are_absent(self) -> bool {
        self.watermarks.null_count() == self.watermarks.len()
    }

    pub(crate) fn late_row(self, row: usize, time_ms: i64) -> LateRow {
        let watermark_ms = self.watermarks.is_valid(row).then(|| self.watermarks.value(row));
        LateRow {
            origin: Origin::at(self.origins, row),
            times_ms: watermark_ms.map(|ms| (time_ms, ms)),
        }
    }
}

fn parts(origins: &DataType) -> Fields {
    [Field::new("watermark", DataType::Int64, true), Field::new("origin", origins.clone(), true)]
        .to_vec()
        .into()
}
