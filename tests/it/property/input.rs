//! The table `events` that the properties query, and the files that hold it.

use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int32Array, Int64Array, RecordBatch,
    StringArray, TimestampMillisecondArray,
};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::sql;
use crate::model::{Expr, Row, Table, Value, is_retraction};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Boolean,
    Int,
    BigInt,
    Decimal,
    Double,
    String,
    Timestamp,
}

impl Type {
    fn sql(self) -> &'static str {
        match self {
            Self::Boolean => "BOOLEAN",
            Self::Int => "INT",
            Self::BigInt => "BIGINT",
            Self::Decimal => "DECIMAL(10, 2)",
            Self::Double => "DOUBLE",
            Self::String => "STRING",
            Self::Timestamp => "TIMESTAMP(3)",
        }
    }
}

/// `id` is unique and `ts` is the event time. Any other column may be NULL.
pub const COLUMNS: [(&str, Type); 9] = [
    ("id", Type::BigInt),
    ("city", Type::String),
    ("quantity", Type::Int),
    ("account", Type::BigInt),
    ("amount", Type::Decimal),
    ("ratio", Type::Double),
    ("paid", Type::Boolean),
    ("sent", Type::Timestamp),
    ("ts", Type::Timestamp),
];

/// How far a computed event time lies ahead of the stored column that it comes from.
const COMPUTED_SHIFT_MS: i64 = 3_600_000;

/// The most rows of a file that a failure prints.
const SHOWN_ROWS: usize = 50;

#[derive(Debug, Clone, Copy)]
pub enum Format {
    Csv,
    Json,
    Parquet {
        group_rows: usize,
        statistics: bool,
        dictionaries: bool,
    },
    /// Changes, with `id` as their primary key. They may be read as upserts.
    Debezium {
        is_normalized: bool,
    },
}

/// The rows of `events`, and how the table is stored and declared.
#[derive(Clone)]
pub struct Input {
    /// One file each.
    pub partitions: Vec<Vec<Row>>,
    pub format: Format,
    pub watermark: Option<Expr>,
    pub batch_mode: bool,
    /// Whether `ts` is a computed column, of which a file's statistics say nothing.
    pub computed_time: bool,
}

impl Input {
    /// The same table for the model.
    pub fn table(&self) -> Table {
        Table {
            partitions: self.partitions.clone(),
            watermark: self.watermark.clone().filter(|_| !self.batch_mode),
            has_changes: matches!(self.format, Format::Debezium { .. }),
        }
    }

    /// The statements that declare `events` over the files in `folder`.
    pub fn ddl(&self, folder: &Path) -> String {
        let stored = COLUMNS.map(|(name, kind)| format!("{} {}", self.stored(name), kind.sql()));
        let mut columns = stored.to_vec();
        if self.computed_time {
            columns.push(format!("ts AS {}", Expr::Column("stored_ts").shift(COMPUTED_SHIFT_MS)));
        }
        columns.extend(self.watermark.iter().map(|expr| format!("WATERMARK FOR ts AS {expr}")));
        let format = match self.format {
            Format::Csv => "'csv', 'csv.null-literal' = 'NULL'",
            Format::Json => "'json'",
            Format::Parquet { .. } => "'parquet'",
            Format::Debezium { .. } => {
                columns.push("PRIMARY KEY (id) NOT ENFORCED".to_owned());
                "'debezium-json'"
            }
        };
        let is_normalized = matches!(self.format, Format::Debezium { is_normalized: true });
        format!(
            "SET 'table.exec.source.cdc-events-duplicate' = '{is_normalized}';\n\
             {}CREATE TABLE events ({})\n\
             WITH ('connector' = 'filesystem', 'path' = {}, 'format' = {format});\n",
            if self.batch_mode { "SET 'execution.runtime-mode' = 'batch';\n" } else { "" },
            columns.join(", "),
            sql::string(&folder.to_string_lossy()),
        )
    }

    /// Writes a file for each partition, named so that they sort in the partitions' order.
    pub fn write(&self, folder: &Path) {
        std::fs::create_dir(folder).unwrap();
        for (number, rows) in self.partitions.iter().enumerate() {
            let path = folder.join(format!("part-{number:04}"));
            match self.format {
                Format::Csv => std::fs::write(path.with_extension("csv"), self.csv(rows)).unwrap(),
                Format::Json => {
                    std::fs::write(path.with_extension("jsonl"), self.json(rows)).unwrap();
                }
                Format::Debezium { .. } => {
                    std::fs::write(path.with_extension("jsonl"), self.debezium(rows)).unwrap()
                }
                Format::Parquet { group_rows, statistics, dictionaries } => {
                    let statistics =
                        if statistics { EnabledStatistics::Page } else { EnabledStatistics::None };
                    let properties = WriterProperties::builder()
                        .set_max_row_group_row_count(Some(group_rows))
                        .set_statistics_enabled(statistics)
                        .set_dictionary_enabled(dictionaries);
                    let batch = self.batch(rows);
                    let file = File::create(path.with_extension("parquet")).unwrap();
                    let mut writer =
                        ArrowWriter::try_new(file, batch.schema(), Some(properties.build()))
                            .unwrap();
                    writer.write(&batch).unwrap();
                    writer.close().unwrap();
                }
            }
        }
    }

    fn stored(&self, column: &'static str) -> &'static str {
        if self.computed_time && column == "ts" { "stored_ts" } else { column }
    }

    fn stored_value(&self, row: &Row, column: &'static str) -> Value {
        match &row[column] {
            Value::Time(time) if self.stored(column) != column => {
                Value::Time(time - COMPUTED_SHIFT_MS)
            }
            value => value.clone(),
        }
    }

    fn csv(&self, rows: &[Row]) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in rows {
            let fields = COLUMNS.map(|(name, _)| self.stored_value(row, name).to_string());
            writer.write_record(fields).unwrap();
        }
        String::from_utf8(writer.into_inner().unwrap()).unwrap()
    }

    fn json(&self, rows: &[Row]) -> String {
        let field = |row: &Row, name| {
            let value = match self.stored_value(row, name) {
                Value::Null => "null".into(),
                text @ (Value::Text(_) | Value::Time(_)) => {
                    serde_json::to_string(&text.to_string()).unwrap()
                }
                other => other.to_string(),
            };
            format!("\"{}\":{value}", self.stored(name))
        };
        let line = |row| format!("{{{}}}\n", COLUMNS.map(|(name, _)| field(row, name)).join(","));
        rows.iter().map(line).collect()
    }

    fn debezium(&self, rows: &[Row]) -> String {
        let object = |row: &Row| self.json(std::slice::from_ref(row)).trim_end().to_owned();
        let is_update = |old: &Row, new: &Row| {
            is_retraction(old) && !is_retraction(new) && old["id"] == new["id"]
        };
        let message = |change: &[Row]| match change {
            [old, new] => {
                format!(r#"{{"op":"u","before":{},"after":{}}}"#, object(old), object(new))
            }
            [old] if is_retraction(old) => format!(r#"{{"op":"d","before":{}}}"#, object(old)),
            _ => format!(r#"{{"op":"c","after":{}}}"#, object(&change[0])),
        };
        rows.chunk_by(is_update).map(|change| message(change) + "\n").collect()
    }

    fn batch(&self, rows: &[Row]) -> RecordBatch {
        let columns = COLUMNS.map(|(name, kind)| {
            let values: Vec<Value> = rows.iter().map(|row| self.stored_value(row, name)).collect();
            (self.stored(name), array(&values, kind), true)
        });
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    }
}

fn array(values: &[Value], kind: Type) -> ArrayRef {
    macro_rules! collect {
        ($array:ty, $pattern:pat => $native:expr) => {
            <$array>::from_iter(values.iter().map(|value| match value {
                Value::Null => None,
                $pattern => Some($native),
                other => panic!("{other:?} is no {kind:?}"),
            }))
        };
    }
    match kind {
        Type::Boolean => Arc::new(collect!(BooleanArray, Value::Bool(v) => *v)),
        Type::Int => Arc::new(collect!(Int32Array, Value::Int(v) => i32::try_from(*v).unwrap())),
        Type::BigInt => Arc::new(collect!(Int64Array, Value::Int(v) => *v)),
        Type::Decimal => {
            let cents =
                collect!(Decimal128Array, Value::Decimal(v) => v.trunc_with_scale(2).mantissa());
            Arc::new(cents.with_precision_and_scale(10, 2).unwrap())
        }
        Type::Double => Arc::new(collect!(Float64Array, Value::Double(v) => v.as_f64())),
        Type::String => Arc::new(collect!(StringArray, Value::Text(v) => v)),
        Type::Timestamp => Arc::new(collect!(TimestampMillisecondArray, Value::Time(v) => *v)),
    }
}

/// A failing case prints as what is needed to run it again.
impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}-- stored as {:?}", self.ddl(Path::new("events")), self.format)?;
        for (number, rows) in self.partitions.iter().enumerate() {
            let shown = &rows[..rows.len().min(SHOWN_ROWS)];
            let text =
                if self.table().has_changes { self.debezium(shown) } else { self.csv(shown) };
            write!(f, "-- file {number}, {} rows\n{text}", rows.len())?;
        }
        Ok(())
    }
}
