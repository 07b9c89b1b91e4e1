//! `ALTER TABLE`: the next schema of a table. Data files keep the schema that they were written with.

use paimon::spec::{SchemaChange, TableSchema};

use super::handle::Handle;
use super::store::Access;
use super::writable::check_writable;
use super::{definition, options, types};
use crate::connector::StoredColumn;
use crate::error::{Error, Result};
use crate::options::Options;

#[derive(Debug, Default)]
pub(crate) struct Alteration {
    /// They go last, and are NULL in the rows that there are.
    pub(crate) columns: Vec<StoredColumn>,
    pub(crate) set: Options,
    /// Their values do not matter.
    pub(crate) reset: Options,
}

pub(super) async fn alter(handle: &Handle, alteration: &Alteration) -> Result<()> {
    options::check_declared(&alteration.set)?;
    let _lock = handle.lock(Access::Shared).await?;
    loop {
        let latest = handle.refreshed().await?;
        let Some(next) = next_schema(latest.schema(), alteration)? else { return Ok(()) };
        if changes_merging(latest.schema(), &next) && latest.latest_id().await? > 0 {
            let key = "changelog-producer";
            return Err(is_fixed(key).at(alteration.set.span(key).or(alteration.reset.span(key))));
        }
        if Handle::put_schema(&handle.store, handle.table.location(), &next).await? {
            return Ok(());
        }
    }
}

/// `None` if nothing would change.
fn next_schema(schema: &TableSchema, alteration: &Alteration) -> Result<Option<TableSchema>> {
    let Alteration { columns, set, reset } = alteration;
    let mut changes = Vec::new();
    for column @ StoredColumn { name, nullable, comment, .. } in columns {
        if !nullable {
            let message =
                format!("`{name}` cannot be NOT NULL: the rows so far have no value for it");
            return Err(Error::script(message));
        }
        let of = types::of_column(column)?;
        changes.push(match comment.clone() {
            Some(comment) => SchemaChange::add_column_with_description(name.clone(), of, comment),
            None => SchemaChange::add_column(name.clone(), of),
        });
    }
    for (key, value) in
        set.iter().filter(|(key, value)| options::effective(schema, key) != Some(*value))
    {
        // Rows then stay where they are until they are overwritten.
        let rescales = key == "bucket" && value != "-1" && schema.core_options().bucket() > 0;
        if options::is_fixed(key) && !rescales {
            return Err(is_fixed(key).at(set.span(key)));
        }
        changes.push(SchemaChange::set_option(key.to_owned(), value.to_owned()));
    }
    for (key, _) in reset.iter() {
        if !schema.options().contains_key(key) {
            options::check_known(key).map_err(|error| error.at(reset.span(key)))?;
        } else if options::is_fixed(key) {
            return Err(is_fixed(key).at(reset.span(key)));
        } else {
            changes.push(SchemaChange::remove_option(key.to_owned()));
        }
    }
    if changes.is_empty() {
        return Ok(None);
    }
    let mut options = schema.options().clone();
    let row_kind = definition::take_row_kind(&mut options);
    let next = schema.copy_with_replaced_options(options).apply_changes(changes)?;
    let next = next.copy_with_options(row_kind);
    check_writable(&next, set)?;
    Ok(Some(next.copy_with_options(definition::implied_retention(&next, set)?)))
}

/// Whether the same files would give other rows. After a lookup compaction, a reader takes a key's
/// newest record above level 0 for all of those, and otherwise it merges them.
fn changes_merging(before: &TableSchema, after: &TableSchema) -> bool {
    options::looks_up(before) != options::looks_up(after)
        && (options::merges_columns(before) || !before.core_options().sequence_fields().is_empty())
}

fn is_fixed(key: &str) -> Error {
    Error::unsupported(format!("'{key}' says how rows are stored, so it cannot change"))
        .with_help("create another table, and copy the rows into it")
}
