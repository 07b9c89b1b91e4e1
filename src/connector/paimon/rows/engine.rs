//! What a table's options say about merging the records of a key, column by column.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use paimon::spec::{DataField, TableSchema};
use windrow_udtf::Change;

use super::functions::{Aggregate, Function};
use crate::connector::paimon::{options, types};
use crate::error::{Error, Result};

/// The values of `'merge-engine'`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum EngineKind {
    Deduplicate,
    FirstRow,
    PartialUpdate,
    Aggregation,
}

/// A table's merge engine, for records that have some of its columns. Positions are among those.
#[derive(Debug, Clone)]
pub(crate) struct MergeEngine {
    pub(super) table: TableSchema,
    pub(crate) kind: EngineKind,
    pub(crate) ignores_deletes: bool,
    /// Whether every delete removes the row, where columns are merged.
    pub(crate) removes_on_delete: bool,
    /// The primary key without the partition keys.
    pub(crate) key: Vec<usize>,
    /// The columns of `'sequence.field'`, which outrank the sequence numbers.
    pub(crate) sequence: Vec<(usize, SortOptions)>,
    pub(crate) groups: Vec<SequenceGroup>,
    pub(crate) columns: Vec<Column>,
}

/// Columns of a `partial-update` table that take a record only if its `sequence` is not lower.
#[derive(Debug, Clone)]
pub(crate) struct SequenceGroup {
    pub(super) sequence: Vec<usize>,
    /// Whether a delete that the group takes removes the whole row.
    pub(crate) removes_row: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub(super) field: DataField,
    /// Its place among the [`MergeEngine::groups`].
    pub(crate) group: Option<usize>,
    pub(crate) rule: Rule,
}

/// How a column is merged.
#[derive(Debug, Clone)]
pub(crate) enum Rule {
    /// It is part of the primary key.
    Key,
    /// It is part of its group's sequence.
    Sequence,
    /// It has the value of its group's newest record, or NULL if that is a retraction.
    Newest,
    Aggregate(Aggregate),
}

impl MergeEngine {
    /// For records with all the columns of `table`.
    pub(crate) fn of(table: &TableSchema) -> Result<Self> {
        Self::for_columns(table, table.fields())
    }

    /// For records with the `wanted` columns, and the others that the engine needs to merge those.
    pub(super) fn for_columns(table: &TableSchema, wanted: &[DataField]) -> Result<Self> {
        let (core, kind) = (table.core_options(), kind_of(table)?);
        let named_groups = named_groups(table, kind);
        let mut needed = table.trimmed_primary_keys();
        needed.extend(core.sequence_fields().into_iter().map(str::to_owned));
        needed.extend(named_groups.iter().flat_map(|it| &it.0).map(|it| it.to_string()));
        let mut fields = table.fields().to_vec();
        fields.retain(|field| {
            needed.iter().any(|name| name == field.name())
                || wanted.iter().any(|it| it.id() == field.id())
        });
        let position = |name: &str| {
            let missing = || Error::script(format!("an option names `{name}`, which is no column"));
            fields.iter().position(|field| field.name() == name).ok_or_else(missing)
        };

        let removing = options::columns(table, "partial-update.remove-record-on-sequence-group");
        let group = |(sequence, _): &NamedGroup| {
            Ok(SequenceGroup {
                sequence: sequence.iter().map(|name| position(name)).collect::<Result<_>>()?,
                removes_row: sequence.iter().any(|name| removing.contains(name)),
            })
        };
        let descending = !core.sequence_field_sort_order_is_ascending();
        let sequence = |name| Ok((position(name)?, SortOptions { descending, nulls_first: true }));
        let key = table.trimmed_primary_keys();
        Ok(Self {
            table: table.clone(),
            kind,
            ignores_deletes: core.ignore_delete(),
            removes_on_delete: match kind {
                EngineKind::PartialUpdate => {
                    options::is_on(table, "partial-update.remove-record-on-delete")
                }
                EngineKind::Aggregation => {
                    options::is_on(table, "aggregation.remove-record-on-delete")
                }
                _ => false,
            },
            key: key.iter().map(|name| position(name)).collect::<Result<_>>()?,
            sequence: core.sequence_fields().into_iter().map(sequence).collect::<Result<_>>()?,
            groups: named_groups.iter().map(group).collect::<Result<_>>()?,
            columns: fields.iter().map(|it| Column::new(table, kind, &named_groups, it)).collect(),
        })
    }

    pub(super) fn fields(&self) -> Vec<DataField> {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    /// Whether it makes a row of several records, and does not only choose one.
    pub(crate) fn merges_columns(&self) -> bool {
        matches!(self.kind, EngineKind::PartialUpdate | EngineKind::Aggregation)
    }

    /// Whether inserts give one row, however they are grouped when they are merged.
    pub(crate) fn is_associative(&self) -> bool {
        let is_associative = |column: &Column| match &column.rule {
            Rule::Aggregate(_) if column.group.is_some() => false,
            Rule::Aggregate(it) => match it.function {
                Function::Sum { .. } => column.is_of(DataType::is_integer),
                Function::Listagg { .. } | Function::Other => false,
                _ => true,
            },
            _ => true,
        };
        !self.merges_columns()
            || (self.sequence.is_empty() && self.columns.iter().all(is_associative))
    }

    /// Says which column has a function that cannot merge values of its type.
    pub(crate) fn misfit(&self) -> Option<String> {
        self.columns.iter().find_map(|column| {
            let Rule::Aggregate(Aggregate { name, function, .. }) = &column.rule else {
                return None;
            };
            let needed = match function {
                Function::Sum { .. } if !column.is_of(DataType::is_numeric) => "numbers",
                Function::Listagg { .. } if !column.is_of(DataType::is_string) => "strings",
                _ => return None,
            };
            Some(format!(
                "`{}` would be merged by {name}, which needs {needed}",
                column.field.name()
            ))
        })
    }

    /// The columns that a retraction reaches.
    pub(crate) fn retracted_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        let is_reached = |it: &Column| self.kind == EngineKind::Aggregation || it.group.is_some();
        self.columns.iter().enumerate().filter(move |(_, column)| is_reached(column))
    }

    /// Whether an update must take its old row out of an aggregate, and not only give the new one.
    pub(crate) fn needs_update_before(&self) -> bool {
        self.kind == EngineKind::Aggregation
            || self.retracted_columns().any(|(_, it)| matches!(it.rule, Rule::Aggregate(_)))
    }

    /// Whether a retraction that removes no row can be written as an insert, such as a negative sum.
    pub(crate) fn inverts_retractions(&self) -> bool {
        let inverts = |column: &Column| match &column.rule {
            Rule::Aggregate(Aggregate { function: Function::Sum { .. }, .. }) => true,
            Rule::Aggregate(_) if !column.field.data_type().is_nullable() => false,
            Rule::Aggregate(it) => match it.function {
                Function::LastValue => !it.ignores_retractions,
                Function::FirstValue | Function::Other => false,
                _ => it.ignores_retractions,
            },
            _ => true,
        };
        self.kind == EngineKind::Aggregation && self.columns.iter().all(inverts)
    }

    /// Whether a merge that includes a retraction is right only with all the older records of its key.
    pub(crate) fn retractions_need_older_rows(&self) -> bool {
        self.merges_columns() && (self.removes_on_delete || !self.inverts_retractions())
    }

    /// Why the table cannot take a retraction of this kind, and what would let it.
    pub(crate) fn objection_to(&self, change: Change) -> Option<String> {
        match self.kind {
            _ if self.ignores_deletes => None,
            EngineKind::Deduplicate => None,
            EngineKind::FirstRow => {
                Some("'first-row' takes no delete, unless it has 'ignore-delete' = 'true'".into())
            }
            EngineKind::PartialUpdate if self.groups.is_empty() => {
                let objection = "'partial-update' takes no delete, unless it has a sequence group, \
                    'partial-update.remove-record-on-delete' = 'true' or 'ignore-delete' = 'true'";
                (!self.removes_on_delete).then(|| objection.into())
            }
            _ if self.removes_on_delete && change == Change::Delete => None,
            _ => self.retracted_columns().find_map(|(_, column)| column.objection()),
        }
    }
}

impl Column {
    fn new(
        table: &TableSchema,
        kind: EngineKind,
        groups: &[NamedGroup],
        field: &DataField,
    ) -> Self {
        let name = field.name();
        let function = options::effective(table, &format!("fields.{name}.aggregate-function"))
            .or_else(|| options::effective(table, "fields.default-aggregate-function"));
        let aggregate = |function| Rule::Aggregate(Aggregate::new(function, table, name));
        let ordered = groups.iter().position(|(sequence, _)| sequence.contains(&name));
        let group = ordered.or_else(|| groups.iter().position(|(_, it)| it.contains(&name)));
        let is_aggregation = kind == EngineKind::Aggregation;
        let rule = match function {
            _ if table.primary_keys().iter().any(|key| key == name) => Rule::Key,
            _ if ordered.is_some() => Rule::Sequence,
            _ if is_aggregation && table.core_options().sequence_fields().contains(&name) => {
                aggregate("last_value")
            }
            Some(function) if is_aggregation || group.is_some() => aggregate(function),
            None if group.is_some() => Rule::Newest,
            _ => aggregate("last_non_null_value"),
        };
        Self { field: field.clone(), group, rule }
    }

    fn is_of(&self, kind: fn(&DataType) -> bool) -> bool {
        types::to_sql(self.field.data_type()).is_ok_and(|of| kind(&of.to_arrow()))
    }

    fn objection(&self) -> Option<String> {
        let name = self.field.name();
        let is_cleared = match &self.rule {
            Rule::Aggregate(it) if !it.takes_retractions() => {
                return Some(format!(
                    "the function {} of `{name}` takes no retraction, unless the table has \
                     'fields.{name}.ignore-retract' = 'true'",
                    it.name
                ));
            }
            Rule::Aggregate(it) => it.is_cleared(),
            rule => matches!(rule, Rule::Newest),
        };
        (is_cleared && !self.field.data_type().is_nullable())
            .then(|| format!("a retraction would make `{name}` NULL, and it is NOT NULL"))
    }
}

fn kind_of(table: &TableSchema) -> Result<EngineKind> {
    let name = options::effective(table, "merge-engine").unwrap_or_default();
    Ok(match name.to_lowercase().as_str() {
        "deduplicate" => EngineKind::Deduplicate,
        "first-row" => EngineKind::FirstRow,
        "partial-update" => EngineKind::PartialUpdate,
        "aggregation" => EngineKind::Aggregation,
        _ => return Err(Error::unsupported(format!("the 'merge-engine' '{name}' is unknown"))),
    })
}

/// The names of a group's sequence, and those of its other columns.
type NamedGroup<'a> = (Vec<&'a str>, Vec<&'a str>);

fn named_groups(table: &TableSchema, kind: EngineKind) -> Vec<NamedGroup<'_>> {
    let groups = table.options().iter().filter_map(|(key, columns)| {
        let sequence = key.strip_prefix("fields.")?.strip_suffix(".sequence-group")?;
        (kind == EngineKind::PartialUpdate)
            .then(|| (options::names(sequence), options::names(columns)))
    });
    let mut groups: Vec<_> = groups.collect();
    groups.sort();
    groups
}
