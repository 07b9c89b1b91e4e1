//! A table with computed columns and a watermark.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};

use super::contract::Source;
use super::plan_source::{PlanSource, is_stored};
use super::rejections::EventTimeChecks;
use crate::report::{refusal, sql_name};
use crate::stream::ChangelogMode;
use crate::time::{duration_millis, interval_millis};

/// A table that is read in steps, with a watermark for each split if one is declared.
///
/// Rows that a query discards still move the watermark of their split.
#[derive(Debug, Clone)]
pub struct StreamTable {
    pub(crate) name: String,
    pub(crate) identity: Option<String>,
    pub(crate) source: Arc<dyn Source>,
    pub(crate) schema: SchemaRef,
    /// The expression of each column, over the columns of the source.
    pub(crate) columns: Vec<Expr>,
    /// The position of the event time, and the watermark over the table's columns.
    pub(crate) watermark: Option<(usize, Expr)>,
    /// Whether the source gives the watermark. The expression is then only the event time.
    pub(crate) has_source_watermark: bool,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) checks: EventTimeChecks,
    /// The names of the columns of its primary key, if it has one.
    primary_key: Vec<String>,
    /// What its rows do. It is that of the source, unless the table is [`Self::normalized`].
    pub(crate) changelog_mode: ChangelogMode,
    /// False for the rows of a DataFusion plan, which may not come in the same order again.
    pub(crate) recovery: SourceRecovery,
    /// Whether its rows are made from other tables of the job, which count what they read.
    pub(crate) is_derived: bool,
}

impl StreamTable {
    /// A table with the columns of `source`. `name` is what plans and messages call it.
    pub fn new(name: impl Into<String>, source: Arc<dyn Source>) -> Self {
        let schema = source.schema();
        let columns =
            schema.fields().iter().map(|f| datafusion::prelude::ident(f.name())).collect();
        let (name, watermark, idle_timeout) = (name.into(), None, None);
        let checks =
            EventTimeChecks { rejects_null: source.rejects_untimed_rows(), max_lead_ms: None };
        Self {
            name,
            identity: None,
            primary_key: Vec::new(),
            changelog_mode: source.changelog_mode(),
            source,
            schema,
            columns,
            watermark,
            has_source_watermark: false,
            idle_timeout,
            checks,
            recovery: SourceRecovery::FromPosition,
            is_derived: false,
        }
    }

    /// A table over one of DataFusion's. Each partition of its scan has its own watermark, so
    /// which rows are late depends on how that table divides itself.
    pub fn from_provider(name: impl Into<String>, provider: Arc<dyn TableProvider>) -> Self {
        Self::from_plan(name, PlanSource::Table(provider))
    }

    pub(crate) fn from_plan(name: impl Into<String>, source: PlanSource) -> Self {
        let recovery = match &source {
            PlanSource::Plan(plan) if !is_stored(plan) => SourceRecovery::Impossible,
            _ => SourceRecovery::FromStartOrEnd,
        };
        Self { recovery, ..Self::new(name, Arc::new(source)) }
    }

    /// Says what the table is, such as a folder or a topic, in words of the caller's choice.
    /// [`Query::source_identities`](crate::Query::source_identities) gives them back.
    pub fn with_identity(self, identity: String) -> Self {
        Self { identity: Some(identity), ..self }
    }

    /// Replaces all the columns with expressions over those of the source.
    ///
    /// # Errors
    /// If an expression does not fit the source, or a watermark is already declared.
    pub fn with_columns(self, columns: Vec<Expr>) -> Result<Self> {
        if self.watermark.is_some() {
            return plan_err!("declare the columns of `{}` before its watermark", self.name);
        }
        let stored = DFSchema::try_from(self.source.schema())?;
        let field = |column: &Expr| {
            let field = column.to_field(&stored)?.1;
            Ok(Field::new(field.name(), field.data_type().clone(), true))
        };
        let fields = columns.iter().map(field).collect::<Result<Vec<_>>>()?;
        let columns = columns.into_iter().map(Expr::unalias).collect();
        Ok(Self { schema: Arc::new(Schema::new(fields)), columns, ..self })
    }

    /// Names the columns of the primary key. A table of [upserts](ChangelogMode::Upsert) needs one.
    /// In a table that only appends, it matters only to a temporal join.
    ///
    /// # Errors
    /// If the table has no such column.
    pub fn with_primary_key(self, columns: Vec<String>) -> Result<Self> {
        columns.iter().try_for_each(|name| self.schema.index_of(name).map(drop))?;
        Ok(Self { primary_key: columns, ..self })
    }

    /// Takes the changes of its source as [upserts](ChangelogMode::Upsert), so that a change that
    /// is repeated does no harm. A table that only appends stays as it is.
    pub fn normalized(self) -> Self {
        match self.changelog_mode {
            ChangelogMode::InsertOnly => self,
            _ => Self { changelog_mode: ChangelogMode::Upsert, ..self },
        }
    }

    /// Makes `column` the event time. The watermark of a split is the highest value that
    /// `watermark`, an expression over the table's columns, has had in its rows so far.
    ///
    /// # Errors
    /// If the column or the expression is not a timestamp.
    pub fn with_watermark(self, column: &str, watermark: Expr) -> Result<Self> {
        let columns = DFSchema::try_from(Arc::clone(&self.schema))?;
        let time_type = columns.field_with_unqualified_name(column)?.data_type();
        if !matches!(time_type, DataType::Timestamp(..)) {
            return Err(crate::report::not_a_timestamp("WATERMARK", column, time_type, None));
        }
        let watermark_type = watermark.get_type(&columns)?;
        if !matches!(watermark_type, DataType::Timestamp(..)) {
            let message =
                format!("a watermark must be a TIMESTAMP, not {}", sql_name(&watermark_type));
            return Err(refusal(message, None, format!("write `{column}` - INTERVAL '5' SECOND")));
        }
        let watermark = Some((self.schema.index_of(column)?, watermark.unalias()));
        Ok(Self { watermark, ..self })
    }

    /// Makes `column` the event time, whose watermark is that of the source's
    /// [writers](crate::DecodedBatch::writers).
    ///
    /// # Errors
    /// If the column is not a timestamp.
    pub fn with_source_watermark(self, column: &str) -> Result<Self> {
        let table = self.with_watermark(column, datafusion::prelude::ident(column))?;
        Ok(Self { has_source_watermark: true, ..table })
    }

    /// Replaces [`TimeOptions::idle_timeout`](crate::TimeOptions::idle_timeout) for this table.
    /// With zero, its splits are never idle.
    pub fn with_idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: Some(timeout), ..self }
    }

    /// Rejects a row whose event time is NULL, rather than fail the job.
    pub fn rejecting_null_times(self) -> Self {
        Self { checks: EventTimeChecks { rejects_null: true, ..self.checks }, ..self }
    }

    /// Rejects a row whose event time is over `lead` ahead of the clock, or of when it was written.
    /// A time with no zone is taken to be in the session's.
    pub fn rejecting_times_ahead(self, lead: Duration) -> Self {
        Self {
            checks: EventTimeChecks { max_lead_ms: Some(duration_millis(lead)), ..self.checks },
            ..self
        }
    }

    /// The delay of a watermark of the form `time` or `time - interval`.
    pub(crate) fn delay_ms(&self) -> Option<i64> {
        let (time, watermark) = self.watermark.as_ref().filter(|_| !self.has_source_watermark)?;
        let time = self.schema.field(*time).name();
        let is_time = |expr: &Expr| expr.try_as_col().is_some_and(|column| column.name == *time);
        match watermark {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) if is_time(left) => {
                interval_millis(right.as_literal()?)
            }
            other => is_time(other).then_some(0),
        }
    }

    /// The position of the column that has the watermark.
    pub(crate) fn event_time(&self) -> Option<usize> {
        self.watermark.as_ref().map(|(column, _)| *column)
    }

    /// The positions of the columns of its primary key, if it has one.
    pub(crate) fn primary_key(&self) -> Option<Vec<usize>> {
        let positions = self.primary_key.iter().map(|name| self.schema.index_of(name).ok());
        positions.collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())
    }

    /// Whether its rows change earlier ones.
    pub fn is_changelog(&self) -> bool {
        self.changelog_mode != ChangelogMode::InsertOnly
    }

    /// The columns that a query `wants`, and after them any others by which upserts find their rows.
    pub(crate) fn columns_to_read(&self, mut wants: Vec<usize>) -> Vec<usize> {
        let key = self.primary_key().filter(|_| self.changelog_mode == ChangelogMode::Upsert);
        let more = Vec::from_iter(key.into_iter().flatten().filter(|at| !wants.contains(at)));
        wants.extend(more);
        wants
    }

    /// The columns of the source.
    pub(crate) fn stored_schema(&self) -> SchemaRef {
        self.source.schema()
    }

    /// The expression of a column, over those of the source.
    pub(crate) fn column(&self, position: usize) -> &Expr {
        &self.columns[position]
    }

    pub(crate) fn has_idle_timeout(&self) -> bool {
        self.idle_timeout.is_some_and(|timeout| !timeout.is_zero())
    }

    pub(crate) fn is_bounded(&self) -> bool {
        self.source.is_bounded()
    }
}

/// Where a checkpoint can leave a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SourceRecovery {
    FromPosition,
    /// The table may give its rows in another order the next time. If it ends, it can be read
    /// whole between two checkpoints.
    FromStartOrEnd,
    /// The same, but it waits for live rows, and checkpoints cannot wait for it.
    Impossible,
}
