//! A path as a table with no DDL.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Field;
use futures::{StreamExt, stream};

use super::blocks::{BLOCK_BYTES, compression};
use super::file::DataFile;
use super::settings::{FileFormat, INFERRED, SELECTED};
use super::shape::{fold_of, shape_of};
use super::{hive, listing};
use crate::connector::{StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::format::TextFormat;
use crate::format::infer::{self, Shape};
use crate::options::Options;
use crate::types::{MAX_COLUMNS, SqlType};

const DECLARE: &str = "declare the table with CREATE TABLE";

/// The texts after the first share this much of a sample, but each gives at least the least.
const SAMPLE_BYTES: usize = 8 << 20;
const LEAST_SAMPLE_BYTES: usize = 16 << 10;

/// How many files are examined at once.
const OPEN_FILES: usize = 16;

/// The table at a path, with the options of a `hint`. The extension gives the format, the files give
/// the columns, and `key=value` folders give further ones. Its query has the names
/// `selected` in its select lists.
pub(crate) async fn describe(path: &str, hint: &Options, selected: &[String]) -> Result<TableSpec> {
    let files = listing::list(path).await?;
    let mut options = hint.clone();
    options.insert("path", path, None);
    options.insert(INFERRED, "true", None);
    options.insert(SELECTED, &selected.join("\n"), None);
    if options.get("format").is_none() {
        options.insert("format", format_of(path, &files)?, None);
    }
    let shape = shape_of_all(&files, options.clone()).await?;
    match shape.names().count() {
        0 => {
            let error = Error::data(format!("{path} is empty, so its columns are unknown"));
            return Err(error.with_help(DECLARE));
        }
        count if count > MAX_COLUMNS => {
            let error = format!("{path} has {count} columns, and a table at most {MAX_COLUMNS}");
            return Err(
                Error::data(error).with_help(format!("{DECLARE}, with those that you need"))
            );
        }
        _ => {}
    }
    let mut columns = shape.into_columns();
    for key in folder_fields(&files) {
        if columns.iter().all(|(name, _)| name != key.name()) {
            columns.extend(SqlType::from_arrow(key.data_type()).map(|of| (key.name().clone(), of)));
        }
    }
    let column = |(name, sql_type)| StoredColumn { name, sql_type, nullable: true, comment: None };
    Ok(TableSpec {
        name: path.to_owned(),
        columns: columns.into_iter().map(column).collect(),
        metadata: Vec::new(),
        primary_key: Vec::new(),
        partition_keys: Vec::new(),
        comment: None,
        options,
    })
}

/// A file that cannot be examined is left for the query to report, which may not need it.
async fn shape_of_all(files: &[Arc<DataFile>], mut options: Options) -> Result<Shape> {
    let format = FileFormat::from_options(&mut options)?;
    let (encoding, fold) = (format.take_encoding(&mut options)?, fold_of(&format));
    let share_bytes = (SAMPLE_BYTES / files.len().max(1)).clamp(LEAST_SAMPLE_BYTES, BLOCK_BYTES);
    let examine = |(position, file): (usize, Arc<DataFile>)| {
        let (format, sample_bytes) =
            (format.clone(), if position == 0 { BLOCK_BYTES } else { share_bytes });
        async move { shape_of(&format, encoding, &file, sample_bytes).await }
    };
    let numbered = Vec::from_iter(files.iter().cloned().enumerate());
    let mut shapes = stream::iter(numbered).map(examine).buffered(OPEN_FILES);
    let (mut all, mut first_error) = (Shape::Unknown, None);
    while let Some(shape) = shapes.next().await {
        match shape {
            Ok(shape) if is_stranger(&format, &shape, &all) => {}
            Ok(shape) => all.merge(shape, fold),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    first_error.filter(|_| all.names().next().is_none()).map_or(Ok(all), Err)
}

/// Whether the first line of a CSV file names none of the `known` columns, and so may be a row.
fn is_stranger(format: &FileFormat, shape: &Shape, known: &Shape) -> bool {
    let (FileFormat::Text(TextFormat::Csv(_)), Some(fold)) = (format, fold_of(format)) else {
        return false;
    };
    let known: HashSet<_> = known.names().map(fold).collect();
    !known.is_empty() && !shape.names().any(|name| known.contains(&fold(name)))
}

fn format_of(path: &str, files: &[Arc<DataFile>]) -> Result<&'static str> {
    let of = |file: &DataFile| {
        let extension = compression(&file.name).1.rsplit_once('.').map(|(_, of)| of);
        match extension.map(str::to_lowercase).as_deref() {
            Some("parquet" | "parq" | "pq") => Ok("parquet"),
            Some("arrow" | "arrows" | "feather" | "ipc") => Ok("arrow"),
            Some("json" | "jsonl" | "ndjson") => Ok("json"),
            Some("csv" | "tsv") => Ok("csv"),
            _ => Err(Error::script(format!("the name of {} does not tell its format", file.name))
                .with_help(format!("use .parquet, .arrow, .json or .csv, or {DECLARE}"))),
        }
    };
    let Some(first) = files.first() else {
        return Err(Error::io(format!("{path} holds no files")));
    };
    let format = of(first)?;
    for file in files {
        if of(file)? != format {
            let error = format!("{} and {} differ in format", first.name, file.name);
            return Err(
                Error::script(error).with_help("choose one kind with a glob, such as *.csv")
            );
        }
    }
    Ok(format)
}

/// A column for each key that the folders of all files have.
fn folder_fields(files: &[Arc<DataFile>]) -> Vec<Field> {
    let pairs = |file: &Arc<DataFile>| -> Vec<_> {
        file.subfolders.iter().filter_map(|name| hive::parse(name, hive::FLINK_DEFAULT)).collect()
    };
    let pairs: Vec<_> = files.iter().map(pairs).collect();
    let mut fields: Vec<Field> = Vec::new();
    for (key, _) in pairs.first().into_iter().flatten() {
        let values =
            pairs.iter().map(|of| Some(of.iter().rfind(|(of, _)| of == key)?.1.as_deref()));
        if let Some(values) = values.collect::<Option<Vec<_>>>()
            && !fields.iter().any(|field| field.name() == key)
        {
            fields.push(Field::new(key, infer::type_of_labels(values), true));
        }
    }
    fields
}
