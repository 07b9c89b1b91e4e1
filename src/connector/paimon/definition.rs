//! A table's definition as a Paimon schema, and back.

use std::collections::{BTreeSet, HashMap};

use paimon::Table;
use paimon::spec::{DataType, Schema, TableSchema};

use super::policy::{self, Retention};
use super::writable::check_writable;
use super::{options, types};
use crate::connector::{StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::options::Options;

/// The first schema of a table that Windrow can write.
pub(super) fn to_schema(spec: &TableSpec) -> Result<TableSchema> {
    options::check_declared(&spec.options)?;
    let mut options = HashMap::from_iter(spec.options.iter().map(|it| (it.0.into(), it.1.into())));
    let row_kind = take_row_kind(&mut options);
    let mut builder = Schema::builder()
        .primary_key(&spec.primary_key)
        .partition_keys(&spec.partition_keys)
        .comment(spec.comment.clone())
        .options(options);
    for column in &spec.columns {
        let data_type = types::of_column(column)?.copy_with_nullable(column.nullable)?;
        builder = builder.column_with_description(&column.name, data_type, column.comment.clone());
    }
    let schema = TableSchema::new(0, &builder.build()?).copy_with_options(row_kind);
    let schema = schema.copy_with_options(implied_retention(&schema, &spec.options)?);
    check_writable(&schema, &spec.options)?;
    // The crate would find these out only at the first row.
    for field in schema.partition_fields() {
        use DataType::{Binary, Double, Float, VarBinary};
        if matches!(field.data_type(), Float(_) | Double(_) | Binary(_) | VarBinary(_)) {
            let (name, sql_type) = (field.name(), types::to_sql(field.data_type())?);
            let message = format!("`{name}` cannot be a partition key, because it is {sql_type}");
            return Err(Error::unsupported(message));
        }
    }
    Ok(schema)
}

/// Takes out the option that the crate checks more strictly than Java: it refuses a `CHAR(2)` for it,
/// and an `input` changelog beside it.
pub(super) fn take_row_kind(options: &mut HashMap<String, String>) -> HashMap<String, String> {
    options.remove_entry("rowkind.field").into_iter().collect()
}

/// Other engines refuse a table whose most retained snapshots are fewer than its least, even by
/// default. So that default is replaced.
pub(super) fn implied_retention(
    schema: &TableSchema,
    declared: &Options,
) -> Result<HashMap<String, String>> {
    const MIN: &str = "snapshot.num-retained.min";
    const MAX: &str = "snapshot.num-retained.max";
    match (policy::count(schema, MIN), policy::count(schema, MAX)) {
        (Some(min), Some(max)) if min > max => {
            let error = Error::script(format!("'{MIN}' is {min}, which is more than '{MAX}'"));
            Err(error.at(declared.span(MIN)).at(declared.span(MAX)))
        }
        (None, Some(max)) if max < Retention::DEFAULT_MIN => {
            Ok(HashMap::from([(MIN.to_owned(), max.to_string())]))
        }
        _ => Ok(HashMap::new()),
    }
}

pub(super) fn to_spec(table: &Table) -> Result<TableSpec> {
    let (name, schema) = (table.identifier().to_string(), table.schema());
    let mut options = Options::default();
    for (key, value) in schema.options() {
        options.insert(key, value, None);
    }
    Ok(TableSpec {
        columns: columns_of(schema).map_err(|error| error.context(format!("table `{name}`")))?,
        name,
        metadata: Vec::new(),
        primary_key: schema.primary_keys().to_vec(),
        partition_keys: schema.partition_keys().to_vec(),
        comment: schema.comment().map(str::to_owned),
        options,
    })
}

/// Refuses with every way in which the script's definition differs from the stored one.
/// Comments do not count, and of the options only those that `counts` admits.
pub(super) fn check_same(
    table: &Table,
    wanted: &TableSchema,
    spec: &TableSpec,
    counts: impl Fn(&str) -> bool,
) -> Result<()> {
    let stored = table.schema();
    let mut differences = column_differences(&to_spec(table)?.columns, &columns_of(wanted)?);
    let keys = [
        ("the primary key", stored.primary_keys(), wanted.primary_keys()),
        ("the partition key", stored.partition_keys(), wanted.partition_keys()),
    ];
    for (what, stored, wanted) in keys.into_iter().filter(|(_, stored, wanted)| stored != wanted) {
        differences.push(difference(what, &list(stored), &list(wanted)));
    }
    let mut span = None;
    for key in stored.options().keys().chain(wanted.options().keys()).collect::<BTreeSet<_>>() {
        let [stored, wanted] = [stored, wanted].map(|schema| {
            options::effective(schema, key).map_or("not set".into(), |value| format!("'{value}'"))
        });
        if counts(key) && !means_the_same(key, &stored, &wanted) {
            differences.push(difference(&format!("'{key}'"), &stored, &wanted));
            span = span.or(spec.options.span(key));
        }
    }
    if differences.is_empty() {
        return Ok(());
    }
    let (name, differences) = (table.identifier(), differences.join("; "));
    Err(Error::script(format!("`{name}` exists with another definition: {differences}"))
        .at(span)
        .with_help("write IF NOT EXISTS to use it as it is, or change it with ALTER TABLE")
        .with_help("or use another name, or DROP TABLE first, which deletes its rows"))
}

/// Flink adds the table's own folder to its options, and spells expressions in its own way.
fn means_the_same(key: &str, stored: &str, wanted: &str) -> bool {
    let bare = |text: &str| text.replace(|c: char| c == '`' || c.is_whitespace(), "");
    match key.strip_prefix(options::DERIVED_PREFIX) {
        Some(part) => {
            part.ends_with("data-type") || part.ends_with("comment") || bare(stored) == bare(wanted)
        }
        None => key == "path" || stored == wanted,
    }
}

fn columns_of(schema: &TableSchema) -> Result<Vec<StoredColumn>> {
    let columns = schema.fields().iter().map(|field| {
        Ok(StoredColumn {
            name: field.name().to_owned(),
            sql_type: types::to_sql(field.data_type())
                .map_err(|error| error.context(format!("column `{}`", field.name())))?,
            nullable: field.data_type().is_nullable(),
            comment: field.description().map(str::to_owned),
        })
    });
    columns.collect()
}

fn column_differences(stored: &[StoredColumn], wanted: &[StoredColumn]) -> Vec<String> {
    let describe = |columns: &[StoredColumn], name: &str| {
        columns.iter().find(|column| column.name == name).map_or("absent".into(), |column| {
            format!("{}{}", column.sql_type, if column.nullable { "" } else { " NOT NULL" })
        })
    };
    let [stored_names, wanted_names] = [stored, wanted]
        .map(|columns| columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>());
    let added = wanted_names.iter().filter(|name| !stored_names.contains(name));
    let mut differences = Vec::new();
    for name in stored_names.iter().chain(added) {
        let (stored, wanted) = (describe(stored, name), describe(wanted, name));
        if stored != wanted {
            differences.push(difference(&format!("column `{name}`"), &stored, &wanted));
        }
    }
    if differences.is_empty() && stored_names != wanted_names {
        let (stored, wanted) = (list(&stored_names), list(&wanted_names));
        differences.push(difference("the order of the columns", &stored, &wanted));
    }
    differences
}

fn difference(what: &str, stored: &str, wanted: &str) -> String {
    format!("{what} is {stored} in the table and {wanted} here")
}

fn list(names: &[String]) -> String {
    if names.is_empty() { "absent".into() } else { format!("({})", names.join(", ")) }
}
