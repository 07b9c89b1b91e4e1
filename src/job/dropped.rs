//! The table that keeps a job's late and rejected rows.

use arrow::array::{RecordBatch, StringArray};
use windrow_udtf::StepSet;

use super::columns::Columns;
use super::target::{Target, TargetInput};
use crate::connector::Destination;
use crate::error::{Error, Result};
use crate::format::json;
use crate::sql;
use crate::types::type_name;

/// The setting that names it.
pub(crate) const DROPPED_ROWS_TABLE: &str = "windrow.dropped-rows.table";

pub(crate) struct DroppedRows {
    /// An INSERT into the table. Only the table's name is used.
    pub(crate) insert: sql::Insert,
    pub(crate) destination: Destination,
}

impl DroppedRows {
    /// The table's columns are filled by name, and it may have any of them. The job has so many `queries`.
    pub(super) fn into_target(self, queries: usize, zone: &str) -> Result<Target> {
        let (schema, table) = (StepSet::dropped_rows_schema()?, &self.destination.table);
        let position = |name: &str| {
            let message = || format!("a dropped row has no value for the column `{name}`");
            schema.index_of(name).map(Some).map_err(|_| Error::script(message()))
        };
        let positions: Result<Vec<_>> = table.columns.iter().map(|it| position(&it.name)).collect();
        let columns =
            positions.and_then(|it| Columns::new(&self.insert, table, &schema, &it, zone));
        let columns = columns.map_err(|error| Self::unusable(error.without_help(), &table.name))?;
        Ok(Target::new(self.destination, vec![TargetInput::new(queries, schema, columns)], None))
    }

    /// Says that `error` is about the table that the setting names.
    pub(crate) fn unusable(error: Error, table: &str) -> Error {
        let fields = StepSet::dropped_rows_schema().map(|it| it.fields().to_vec());
        let column = |field: &arrow::datatypes::FieldRef| {
            format!("{} {}", field.name(), type_name(field.data_type()))
        };
        let columns: Vec<_> = fields.iter().flatten().map(column).collect();
        error
            .context(format!(
                "cannot keep dropped rows in `{table}`, as '{DROPPED_ROWS_TABLE}' asks"
            ))
            .with_help(format!("such a table has any of the columns {}", columns.join(", ")))
    }
}

/// Each row as the `json` format writes it, so that it can be read again.
pub(super) fn records(rows: &RecordBatch) -> datafusion::common::Result<StringArray> {
    Ok(json::records(rows)?)
}
