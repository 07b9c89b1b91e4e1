//! The kinds of change that a table takes, and the kind that each of its new rows is.

use arrow::array::{AsArray, BooleanArray, Int8Array, RecordBatch};
use arrow::compute::{cast, filter, filter_record_batch};
use arrow::datatypes::DataType;
use paimon::spec::TableSchema;
use windrow_udtf::Change;

use crate::connector::SinkMode;
use crate::connector::paimon::rows::{EngineKind, MergeEngine};
use crate::connector::paimon::{layout, options};
use crate::error::{Error, Result};

pub(super) struct RowKinds {
    pub(super) mode: SinkMode,
    /// Why the table cannot take every query that updates its rows.
    pub(super) objection: Option<String>,
    /// The position and the name of the `'rowkind.field'`.
    column: Option<(usize, String)>,
    ignored: Vec<i8>,
    /// The retractions that the merge engine would fail on, each with the reason.
    refused: Vec<(Change, String)>,
}

impl RowKinds {
    pub(super) fn of(table: &TableSchema) -> Result<Self> {
        let engine = MergeEngine::of(table)?;
        let ignored = match (engine.ignores_deletes, table.core_options().ignore_update_before()) {
            (true, _) => vec![Change::UpdateBefore as i8, Change::Delete as i8],
            (false, true) => vec![Change::UpdateBefore as i8],
            (false, false) => Vec::new(),
        };
        let retractions = [Change::Delete, Change::UpdateBefore].into_iter();
        let retractions = retractions.filter(|it| !ignored.contains(&(*it as i8)));
        let refused =
            Vec::from_iter(retractions.filter_map(|it| Some((it, engine.objection_to(it)?))));
        let name = options::effective(table, "rowkind.field").map(str::to_owned);
        let column = layout::positions(table, name.as_slice()).pop().zip(name);
        let objection = match &column {
            Some((_, name)) => Some(format!("only its 'rowkind.field' `{name}` can retract a row")),
            None => refused.first().map(|(_, objection)| objection.clone()),
        };
        let key = layout::positions(table, table.primary_keys());
        let mode = match &objection {
            _ if key.is_empty() => SinkMode::Append,
            None if engine.ignores_deletes || engine.needs_update_before() => {
                SinkMode::MergeChanges
            }
            None if engine.kind == EngineKind::Deduplicate => SinkMode::Upsert { key },
            Some(_) if engine.needs_update_before() => SinkMode::Merge,
            _ => SinkMode::MergeUpdates { key, takes_deletes: objection.is_none() },
        };
        Ok(Self { mode, objection, column, ignored, refused })
    }

    /// The `rows` that are written, with their kinds. `changes` are the kinds that the query gives.
    pub(super) fn apply(
        &self,
        rows: RecordBatch,
        changes: Option<Int8Array>,
    ) -> Result<(RecordBatch, Option<Int8Array>)> {
        let changes = match (&self.column, changes) {
            (Some((at, name)), _) => stated_kinds(&rows, *at, name)?,
            (None, Some(changes)) => changes,
            (None, None) => return Ok((rows, None)),
        };
        let is_there = |(kind, _): &&(Change, String)| changes.values().contains(&(*kind as i8));
        if let Some((kind, objection)) = self.refused.iter().find(is_there) {
            return Err(Error::data(format!("a row is a {}, but {objection}", kind.sign())));
        }
        if self.ignored.is_empty() {
            return Ok((rows, Some(changes)));
        }
        let kept = BooleanArray::from_unary(&changes, |kind| !self.ignored.contains(&kind));
        let changes = filter(&changes, &kept)?.as_primitive().clone();
        Ok((filter_record_batch(&rows, &kept)?, Some(changes)))
    }
}

fn stated_kinds(rows: &RecordBatch, at: usize, name: &str) -> Result<Int8Array> {
    let kind = |text: Option<&str>| {
        let is_it = |kind: &Change| text.is_some_and(|it| it.eq_ignore_ascii_case(kind.sign()));
        Change::ALL.into_iter().find(is_it).map(|it| it as i8).ok_or_else(|| {
            let value = text.map_or("NULL".into(), |text| format!("'{text:.40}'"));
            Error::data(format!("the 'rowkind.field' `{name}` is {value} in a row"))
                .with_help("it must be '+I', '-U', '+U' or '-D'")
        })
    };
    let texts = cast(rows.column(at), &DataType::Utf8View)?;
    Ok(texts.as_string_view().iter().map(kind).collect::<Result<Vec<_>>>()?.into())
}
