//! The system column that tells operators which rows may be late.
//!
//! It is a struct of two fields. The first is the row's *watermark on arrival*: the watermark of
//! its own split just before the row. It is NULL for a row that is ahead of that watermark, since
//! such a row cannot be late. A batch in time order therefore costs one test of a null count. A few
//! operators ask for the watermark of every row.
//!
//! The second field is the [origin](crate::metrics::RowOrigin) of a row that is behind its
//! watermark, with its row id. The operator that finds the row late hands that to the monitor.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef, Fields};

use crate::metrics::{LateRow, Monitor, RowOrigin};

const NAME: &str = "__lateness";

#[derive(Clone, Copy)]
pub(crate) struct ArrivalColumn<'a> {
    pub(crate) watermarks: &'a Int64Array,
    pub(crate) origins: &'a ArrayRef,
}

impl<'a> ArrivalColumn<'a> {
    pub(crate) fn field(monitor: &Monitor) -> FieldRef {
        let origins = RowOrigin::none(monitor.record_writer(), 0);
        Arc::new(Field::new(NAME, DataType::Struct(parts(origins.data_type())), true))
    }

    pub(crate) fn of(column: &'a ArrayRef) -> Self {
        let parts = column.as_struct();
        Self { watermarks: parts.column(0).as_primitive(), origins: parts.column(1) }
    }

    pub(crate) fn column(watermarks: Int64Array, origins: ArrayRef) -> ArrayRef {
        let fields = parts(origins.data_type());
        Arc::new(StructArray::new(fields, vec![Arc::new(watermarks), origins], None))
    }

    /// The column for rows that have no origin: they come from no table, or are not behind.
    pub(crate) fn without_origins(watermarks: Int64Array, monitor: &Monitor) -> ArrayRef {
        let origins = RowOrigin::none(monitor.record_writer(), watermarks.len());
        Self::column(watermarks, origins)
    }

    /// Whether no row has a watermark.
    pub(crate) fn are_absent(self) -> bool {
        self.watermarks.null_count() == self.watermarks.len()
    }

    pub(crate) fn late_row(self, row: usize, time_ms: i64) -> LateRow {
        let watermark_ms = self.watermarks.is_valid(row).then(|| self.watermarks.value(row));
        LateRow {
            origin: RowOrigin::at(self.origins, row),
            times_ms: watermark_ms.map(|ms| (time_ms, ms)),
        }
    }
}

fn parts(origins: &DataType) -> Fields {
    [Field::new("watermark", DataType::Int64, true), Field::new("origin", origins.clone(), true)]
        .to_vec()
        .into()
}
