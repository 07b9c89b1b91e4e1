//! A table's definition, checked: its stored columns, and what is computed from them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::{Expr, cast, ident};
use windrow_udtf::StreamTable;

use super::mode::RuntimeMode;
use super::suggest::did_you_mean;
use crate::connector::{MetadataColumn, StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::sql::{self, ColumnDefinition, ColumnKind, CreateTable, Name, TableName, Watermark};
use crate::types::{MAX_COLUMNS, type_name};

/// The setting that says that a table of changes may repeat some.
pub(crate) const CDC_EVENTS_DUPLICATE: &str = "table.exec.source.cdc-events-duplicate";

/// In a session's configuration if [`CDC_EVENTS_DUPLICATE`] is true.
pub(crate) struct DuplicateEvents;

#[derive(Debug)]
pub(super) struct Table {
    pub(super) spec: TableSpec,
    /// Those of every kind, in their declared order.
    pub(super) columns: Vec<ColumnDefinition>,
    pub(super) watermark: Option<Watermark>,
}

/// A row of `DESCRIBE`.
pub(crate) struct ColumnDescription {
    pub(crate) name: String,
    pub(crate) sql_type: String,
    pub(crate) nullable: bool,
    pub(crate) key: Option<String>,
    pub(crate) extras: Option<String>,
    pub(crate) watermark: Option<String>,
    pub(crate) comment: Option<String>,
}

impl Table {
    /// Checks all of a definition but its options.
    pub(super) fn new(create: &CreateTable, state: &SessionState) -> Result<Self> {
        if create.columns.len() > MAX_COLUMNS {
            return Err(Error::script(format!("a table has more than {} columns", MAX_COLUMNS)));
        }
        check_distinct(create.columns.iter().map(|column| &column.name))?;
        let primary_key = stored_names(create, &create.primary_key, "a primary key")?;
        let partition_keys = stored_names(create, &create.partition_keys, "a partition key")?;
        let stored = |column: &ColumnDefinition| match &column.kind {
            ColumnKind::Stored { sql_type, nullable } => Some(StoredColumn {
                name: column.name.text.clone(),
                sql_type: sql_type.clone(),
                nullable: *nullable && !primary_key.contains(&column.name.text),
                comment: column.comment.clone(),
            }),
            ColumnKind::Computed(_) | ColumnKind::Metadata(_) => None,
        };
        let columns: Vec<_> = create.columns.iter().filter_map(stored).collect();
        if columns.is_empty() && create.options.get("connector") != Some("datagen") {
            return Err(Error::script("a table needs a stored column"));
        }
        if let Some(watermark) = &create.watermark {
            find_column(create, &watermark.column)?;
        }
        let spec = TableSpec {
            name: create.name.to_string(),
            columns,
            metadata: metadata_columns(create)?,
            primary_key,
            partition_keys,
            comment: create.comment.clone(),
            options: create.options.clone(),
        };
        let table =
            Self { spec, columns: create.columns.clone(), watermark: create.watermark.clone() };
        table.without_rows(state, RuntimeMode::Streaming)?;
        Ok(table)
    }

    /// The statement that would define it again.
    pub(super) fn to_create(&self, name: &TableName) -> CreateTable {
        let names = |names: &[String]| {
            names.iter().map(|text| Name { text: text.clone(), span: None }).collect()
        };
        CreateTable {
            columns: self.columns.clone(),
            watermark: self.watermark.clone(),
            primary_key: names(&self.spec.primary_key),
            partition_keys: names(&self.spec.partition_keys),
            comment: self.spec.comment.clone(),
            options: self.spec.options.clone(),
            ..CreateTable::named(name.clone())
        }
    }

    /// The table as an INSERT sees it: its metadata columns are among the stored ones, unless they
    /// are virtual.
    pub(super) fn written_spec(&self) -> TableSpec {
        let written = |ColumnDefinition { name, kind, .. }: &ColumnDefinition| match kind {
            ColumnKind::Metadata(metadata) if !metadata.is_virtual => Some(StoredColumn {
                name: name.text.clone(),
                sql_type: metadata.sql_type.clone(),
                nullable: metadata.nullable,
                comment: None,
            }),
            _ => self.spec.columns.iter().find(|column| column.name == name.text).cloned(),
        };
        TableSpec {
            columns: self.columns.iter().filter_map(written).collect(),
            ..self.spec.clone()
        }
    }

    /// Refuses `SOURCE_WATERMARK()` for a connector that has no watermark of its own.
    pub(super) fn check_rows_give_watermark(&self, mode: RuntimeMode) -> Result<()> {
        let watermark = self.watermark.as_ref().filter(|_| mode == RuntimeMode::Streaming);
        match watermark.filter(|it| it.expression.is_source_watermark()) {
            None => Ok(()),
            Some(Watermark { column, expression }) => Err(Error::unsupported(format!(
                "`{}` has no watermark of its own: SOURCE_WATERMARK() needs a Paimon table",
                self.spec.name
            ))
            .at(expression.span)
            .with_help(format!("write `{column}` - INTERVAL '5' SECOND"))),
        }
    }

    /// Adds the computed columns, the primary key, and in streaming mode the watermark, to the
    /// `stored` rows.
    pub(super) fn derive(
        &self,
        stored: StreamTable,
        state: &SessionState,
        mode: RuntimeMode,
    ) -> Result<StreamTable> {
        let table =
            self.with_time(stored, state, mode)?.with_primary_key(self.spec.primary_key.clone())?;
        if !table.is_changelog() || state.config().get_extension::<DuplicateEvents>().is_none() {
            return Ok(table);
        }
        if self.spec.primary_key.is_empty() {
            let message = format!(
                "'{CDC_EVENTS_DUPLICATE}' is set, so `{}` needs a primary key",
                self.spec.name
            );
            return Err(Error::script(message).with_help("declare PRIMARY KEY (…) NOT ENFORCED"));
        }
        Ok(table.normalized())
    }

    fn with_time(
        &self,
        stored: StreamTable,
        state: &SessionState,
        mode: RuntimeMode,
    ) -> Result<StreamTable> {
        let columns = self.expressions(&stored.schema(), state)?;
        let table = stored.clone().with_columns(columns.clone())?;
        match (&self.watermark, mode) {
            (Some(Watermark { column, expression }), RuntimeMode::Streaming) => {
                let time = columns[table.schema().index_of(&column.text)?].clone().unalias();
                if matches!(time, Expr::ScalarFunction(call) if call.name() == "proctime") {
                    let message =
                        format!("`{column}` is processing time, so it takes no watermark");
                    let help = "its windows close by the clock: leave the WATERMARK out";
                    return Err(Error::script(message).at(column.span).with_help(help));
                }
                let table = stored.with_columns(in_millis(columns, &table.schema(), column))?;
                if expression.is_source_watermark() {
                    let table = table.with_source_watermark(&column.text);
                    return table.map_err(|error| Error::from(error).at(column.span));
                }
                let planned = sql::plan_expression(state, expression, table.schema());
                // The column comes first: if its type is wrong, the expression's is too.
                let declare = |watermark| table.clone().with_watermark(&column.text, watermark);
                declare(ident(&column.text)).map_err(|e| Error::from(e).at(column.span))?;
                declare(planned?).map_err(|error| Error::from(error).at(expression.span))
            }
            _ => Ok(table),
        }
    }

    /// Adds the computed columns to `stored` rows that are read once or looked up, and so need no
    /// watermark.
    pub(super) fn derive_bounded(
        &self,
        stored: Arc<dyn TableProvider>,
        state: &SessionState,
    ) -> Result<Arc<dyn TableProvider>> {
        if self.columns.len() == self.spec.columns.len() {
            return Ok(stored);
        }
        let columns = self.expressions(&stored.schema(), state)?;
        let rows = LogicalPlanBuilder::scan(
            TableReference::bare(self.spec.name.as_str()),
            provider_as_source(stored),
            None,
        )?;
        Ok(Arc::new(ViewTable::new(rows.project(columns)?.build()?, None)))
    }

    /// Each column, in terms of what the source has `given`.
    fn expressions(&self, given: &SchemaRef, state: &SessionState) -> Result<Vec<Expr>> {
        let casts = self.metadata_casts(given, state)?;
        let as_declared = |expr: Expr| match &expr {
            Expr::Column(column) if let Some(cast) = casts.get(&column.name) => {
                Ok(Transformed::yes(cast.clone()))
            }
            _ => Ok(Transformed::no(expr)),
        };
        let plan = |column: &ColumnDefinition| match &column.kind {
            ColumnKind::Metadata(_) => {
                Ok(casts[&column.name.text].clone().alias(&column.name.text))
            }
            ColumnKind::Stored { .. } => Ok(ident(&column.name.text)),
            ColumnKind::Computed(expression) => {
                let planned = sql::plan_expression(state, expression, self.declared_schema())?;
                if datafusion::logical_expr::utils::find_aggregate_exprs([&planned]).is_empty()
                    && datafusion::logical_expr::utils::find_window_exprs([&planned]).is_empty()
                {
                    return Ok(planned.transform_up(as_declared)?.data.alias(&column.name.text));
                }
                Err(Error::script("a computed column cannot aggregate").at(expression.span))
            }
        };
        self.columns.iter().map(plan).collect()
    }

    /// For each metadata column, its declared value in terms of what the source has `given`.
    fn metadata_casts(
        &self,
        given: &SchemaRef,
        state: &SessionState,
    ) -> Result<HashMap<String, Expr>> {
        let mut casts = HashMap::new();
        for ColumnDefinition { name, kind, .. } in &self.columns {
            if let ColumnKind::Metadata(metadata) = kind {
                let cast = sql::plan_expression(state, &metadata.cast, Arc::clone(given));
                let cast = cast.map_err(|e| e.context(format!("the METADATA column `{name}`")))?;
                casts.insert(name.text.clone(), cast);
            }
        }
        Ok(casts)
    }

    /// What a computed column may use: the stored and metadata columns, in their declared types.
    fn declared_schema(&self) -> SchemaRef {
        let field = |column: &ColumnDefinition| match &column.kind {
            ColumnKind::Stored { sql_type, .. }
            | ColumnKind::Metadata(sql::Metadata { sql_type, .. }) => {
                Some(Field::new(&column.name.text, sql_type.to_arrow(), true))
            }
            ColumnKind::Computed(_) => None,
        };
        Arc::new(Schema::new(self.columns.iter().filter_map(field).collect::<Vec<_>>()))
    }

    pub(super) fn without_rows(
        &self,
        state: &SessionState,
        mode: RuntimeMode,
    ) -> Result<StreamTable> {
        let empty = Arc::new(EmptyTable::new(self.declared_schema()));
        let stored = StreamTable::from_provider(&self.spec.name, empty);
        self.derive(stored, state, mode)
    }

    pub(super) fn describe(&self, state: &SessionState) -> Result<Vec<ColumnDescription>> {
        let schema = self.without_rows(state, RuntimeMode::Batch)?.schema();
        let key = &self.spec.primary_key;
        let describe = |(column, field): (&ColumnDefinition, &arrow::datatypes::FieldRef)| {
            let name = &column.name.text;
            let (sql_type, nullable, extras) = match &column.kind {
                ColumnKind::Stored { sql_type, nullable } => {
                    (sql_type.to_string(), *nullable, None)
                }
                ColumnKind::Computed(expression) => {
                    (type_name(field.data_type()), true, Some(format!("AS {}", expression.text)))
                }
                ColumnKind::Metadata(metadata) => {
                    let from = metadata.key.as_ref().map(|key| format!(" FROM '{key}'"));
                    let suffix = if metadata.is_virtual { " VIRTUAL" } else { "" };
                    let extras = format!("METADATA{}{suffix}", from.unwrap_or_default());
                    (metadata.sql_type.to_string(), metadata.nullable, Some(extras))
                }
            };
            let watermark = self.watermark.as_ref().filter(|w| w.column.text == *name);
            ColumnDescription {
                name: name.clone(),
                sql_type,
                nullable: nullable && !key.contains(name),
                key: key.contains(name).then(|| format!("PRI({})", key.join(", "))),
                extras,
                watermark: watermark.map(|watermark| watermark.expression.text.clone()),
                comment: column.comment.clone(),
            }
        };
        Ok(self.columns.iter().zip(schema.fields()).map(describe).collect())
    }
}

/// Widens an event `time` that is declared in seconds: to Flink's queries it always has 3 digits.
fn in_millis(mut columns: Vec<Expr>, schema: &Schema, time: &Name) -> Vec<Expr> {
    if let Some((at, field)) = schema.column_with_name(&time.text)
        && let DataType::Timestamp(TimeUnit::Second, zone) = field.data_type()
    {
        let millis = DataType::Timestamp(TimeUnit::Millisecond, zone.clone());
        columns[at] = cast(columns[at].clone().unalias(), millis).alias(&time.text);
    }
    columns
}

/// Refuses the second mention of a column.
pub(super) fn check_distinct<'a>(names: impl IntoIterator<Item = &'a Name>) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    match names.into_iter().find(|name| !seen.insert(&name.text)) {
        Some(name) => {
            Err(Error::script(format!("the column `{name}` is named twice")).at(name.span))
        }
        None => Ok(()),
    }
}

fn metadata_columns(create: &CreateTable) -> Result<Vec<MetadataColumn>> {
    let mut columns: Vec<MetadataColumn> = Vec::new();
    for ColumnDefinition { name, kind, .. } in &create.columns {
        let ColumnKind::Metadata(metadata) = kind else { continue };
        let Name { text: key, span } = metadata.key.as_ref().unwrap_or(name).clone();
        if let Some(MetadataColumn { name: first, .. }) = columns.iter().find(|c| c.key == key) {
            return Err(Error::script(format!(
                "`{first}` and `{name}` are both the metadata '{key}'"
            ))
            .at(span)
            .with_help(format!("compute the second: `{name}` AS `{first}`")));
        }
        let (name, is_virtual) = (name.text.clone(), metadata.is_virtual);
        columns.push(MetadataColumn { name, key, span, is_virtual });
    }
    Ok(columns)
}

fn find_column<'a>(create: &'a CreateTable, name: &Name) -> Result<&'a ColumnDefinition> {
    create.columns.iter().find(|column| column.name.text == name.text).ok_or_else(|| {
        let error = Error::script(format!("there is no column `{name}`")).at(name.span);
        did_you_mean(error, &name.text, create.columns.iter().map(|c| c.name.text.as_str()))
    })
}

/// The columns of a key. `role` completes "cannot be in …".
fn stored_names(create: &CreateTable, names: &[Name], role: &str) -> Result<Vec<String>> {
    check_distinct(names)?;
    let stored = |name: &Name| match find_column(create, name)?.kind {
        ColumnKind::Stored { .. } => Ok(name.text.clone()),
        ColumnKind::Computed(_) | ColumnKind::Metadata(_) => {
            let message = format!("`{name}` is not stored, so it cannot be in {role}");
            Err(Error::script(message).at(name.span))
        }
    };
    names.iter().map(stored).collect()
}
