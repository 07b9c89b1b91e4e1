//! Computed columns and the watermark of a Paimon table. Paimon's schema has no place for them, so
//! they are among its options, under the keys that Flink reads and writes:
//!
//! ```text
//! schema.2.name = day          schema.watermark.0.rowtime = ts
//! schema.2.expr = …            schema.watermark.0.strategy.expr = ts - INTERVAL '5' SECOND
//! schema.2.data-type = DATE    schema.watermark.0.strategy.data-type = TIMESTAMP(3)
//! ```
//!
//! The number is the column's position among all columns.

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;

use super::RuntimeMode;
use super::table::Table;
use crate::connector::PAIMON;
use crate::connector::paimon::DERIVED_PREFIX;
use crate::connector::{StoredColumn, TableSpec};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::sql::{self, ColumnDefinition, ColumnKind, Expression, Name, Watermark};
use crate::types::type_name;

const WATERMARK: &str = "watermark.0";

fn key(part: impl std::fmt::Display, what: &str) -> String {
    format!("{DERIVED_PREFIX}{part}.{what}")
}

/// Those keys are written only here.
pub(super) fn check_not_derived(options: &Options) -> Result<()> {
    let Some((key, _)) = options.iter().find(|(key, _)| key.starts_with(DERIVED_PREFIX)) else {
        return Ok(());
    };
    Err(Error::script(format!(
        "'{key}' is not an option: it stores a computed column or a watermark"
    ))
    .at(options.span(key)))
}

impl Table {
    /// Whether it has `'connector' = 'paimon'`.
    pub(super) fn is_located(&self) -> bool {
        self.spec.options.get("connector") == Some(PAIMON)
    }

    pub(super) fn check_storable(&self) -> Result<()> {
        if let Some(column) = self.spec.metadata.first() {
            return Err(Error::unsupported("a METADATA column on a Paimon table is not supported")
                .at(column.span)
                .with_help("a table with no 'connector' is a Paimon table"));
        }
        Ok(())
    }

    /// The table as a warehouse keeps it.
    pub(super) fn to_stored(&self, state: &SessionState) -> Result<TableSpec> {
        self.check_storable()?;
        check_not_derived(&self.spec.options)?;
        let computed = self.columns.iter().filter_map(|column| match &column.kind {
            ColumnKind::Computed(expression) => Some(expression),
            _ => None,
        });
        for expression in computed.chain(self.watermark.iter().map(|it| &it.expression)) {
            let help = "a table that lasts cannot call a function that a program has registered";
            sql::parse_stored_expression(&expression.text)
                .map_err(|it| it.at(expression.span).with_help(help))?;
        }
        let schema = self.without_rows(state, RuntimeMode::Streaming)?.schema();
        let type_of = |name: &Name| {
            Result::<_>::Ok(type_name(schema.field_with_name(&name.text)?.data_type()))
        };
        let mut spec = self.spec.clone();
        for (at, ColumnDefinition { name, kind, comment }) in self.columns.iter().enumerate() {
            if let ColumnKind::Computed(expression) = kind {
                spec.options.insert(&key(at, "name"), &name.text, name.span);
                spec.options.insert(&key(at, "expr"), &expression.text, expression.span);
                spec.options.insert(&key(at, "data-type"), &type_of(name)?, None);
                comment
                    .iter()
                    .for_each(|text| spec.options.insert(&key(at, "comment"), text, None));
            }
        }
        if let Some(Watermark { column, expression }) = &self.watermark {
            spec.options.insert(&key(WATERMARK, "rowtime"), &column.text, column.span);
            spec.options.insert(
                &key(WATERMARK, "strategy.expr"),
                &expression.text,
                expression.span,
            );
            spec.options.insert(&key(WATERMARK, "strategy.data-type"), &type_of(column)?, None);
        }
        Ok(spec)
    }

    pub(super) fn from_stored(mut spec: TableSpec) -> Result<Self> {
        let name = |text: &str| Name { text: text.to_owned(), span: None };
        let stored = |column: &StoredColumn| ColumnDefinition {
            name: name(&column.name),
            kind: ColumnKind::Stored {
                sql_type: column.sql_type.clone(),
                nullable: column.nullable,
            },
            comment: column.comment.clone(),
        };
        let (options, mut columns) = (spec.options.clone(), Vec::new());
        let expression = |key: String| -> Result<Option<Expression>> {
            let parsed = options.get(&key).map(sql::parse_stored_expression).transpose();
            parsed.map_err(|error| error.context(format!("'{key}' of `{}`", spec.name)))
        };
        let mut rest = spec.columns.iter();
        for at in 0.. {
            match (options.get(&key(at, "name")), expression(key(at, "expr"))?) {
                (Some(text), Some(computed)) => columns.push(ColumnDefinition {
                    name: name(text),
                    kind: ColumnKind::Computed(computed),
                    comment: options.get(&key(at, "comment")).map(str::to_owned),
                }),
                // A METADATA column of Flink's, which has no stored value.
                (Some(_), None) => {}
                (None, _) => match rest.next() {
                    Some(column) => columns.push(stored(column)),
                    None => break,
                },
            }
        }
        let watermark = options
            .get(&key(WATERMARK, "rowtime"))
            .zip(expression(key(WATERMARK, "strategy.expr"))?);
        let watermark =
            watermark.map(|(column, expression)| Watermark { column: name(column), expression });
        // Flink also stores the table's own folder.
        for (key, _) in
            options.iter().filter(|(key, _)| key.starts_with(DERIVED_PREFIX) || *key == "path")
        {
            spec.options.take(key);
        }
        Ok(Self { spec, columns, watermark })
    }
}
