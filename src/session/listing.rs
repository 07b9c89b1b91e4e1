//! The rows of `SHOW`, `DESCRIBE`, `CALL` and a bare `SET`, under Flink's column names.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow::compute::kernels::comparison;
use arrow::datatypes::Schema;

use crate::catalog::ColumnDescription;
use crate::error::Result;
use crate::job::Rows;
use crate::secrets;
use crate::sql::NamePattern;

pub(super) fn names(title: &str, names: &[String]) -> Result<Rows> {
    listing([(title, texts(names.iter().map(Some)))])
}

/// No rows and no columns.
pub(super) fn nothing() -> Rows {
    Rows::listing(RecordBatch::new_empty(Arc::new(Schema::empty())))
}

/// Whether `name` is among those that `like` asks for.
pub(super) fn is_like(name: &str, like: Option<&NamePattern>) -> bool {
    like.is_none_or(|NamePattern { pattern, is_negated, ignores_case }| {
        let compare = if *ignores_case { comparison::ilike } else { comparison::like };
        let found = compare(&StringArray::from(vec![name]), &StringArray::new_scalar(pattern));
        found.is_ok_and(|found| found.value(0)) != *is_negated
    })
}

pub(super) fn settings(values: &BTreeMap<String, String>) -> Result<Rows> {
    let shown = values.iter().map(|(key, value)| secrets::shown(key, value));
    let shown: ArrayRef = Arc::new(StringArray::from_iter_values(shown));
    listing([("key", texts(values.keys().map(Some))), ("value", shown)])
}

pub(super) fn columns(columns: &[ColumnDescription]) -> Result<Rows> {
    let column = |part: fn(&ColumnDescription) -> Option<&String>| texts(columns.iter().map(part));
    let nullable: BooleanArray = columns.iter().map(|column| Some(column.nullable)).collect();
    let always = [
        ("name", column(|column| Some(&column.name))),
        ("type", column(|column| Some(&column.sql_type))),
        ("null", Arc::new(nullable)),
        ("key", column(|column| column.key.as_ref())),
        ("extras", column(|column| column.extras.as_ref())),
        ("watermark", column(|column| column.watermark.as_ref())),
    ];
    let has_comments = columns.iter().any(|column| column.comment.is_some());
    let comments = has_comments.then(|| ("comment", column(|column| column.comment.as_ref())));
    listing(always.into_iter().chain(comments))
}

fn texts<'a>(values: impl Iterator<Item = Option<&'a String>>) -> ArrayRef {
    Arc::new(values.collect::<StringArray>())
}

pub(super) fn listing<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<Rows> {
    Ok(Rows::listing(RecordBatch::try_from_iter(columns)?))
}
