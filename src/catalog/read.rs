//! Planning queries over the catalog's tables, and describing those.

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::planner::{Planner, Purpose};
use super::{Catalog, ColumnDescription, Object, RuntimeMode, View};
use crate::connector;
use crate::error::Result;
use crate::options::Options;
use crate::sql::{Name, Query, TableName};
use crate::types::type_name;

impl Catalog {
    /// As [`Self::plan_for`], for queries of which only the columns are wanted, or that are known to
    /// end.
    pub(crate) async fn plan(
        &self,
        queries: &[&Query],
        state: &SessionState,
        mode: RuntimeMode,
    ) -> Result<Vec<LogicalPlan>> {
        let queries: Vec<_> = queries.iter().map(|query| (*query, Purpose::default())).collect();
        self.plan_for(&queries, state, mode).await
    }

    /// Plans queries over the tables as they are now. Their columns have Flink's names, and a table
    /// that several of them read is the same to all.
    pub(crate) async fn plan_for(
        &self,
        queries: &[(&Query, Purpose<'_>)],
        state: &SessionState,
        mode: RuntimeMode,
    ) -> Result<Vec<LogicalPlan>> {
        let (mut planner, mut plans) = (Planner::new(self, state, mode), Vec::new());
        for (query, purpose) in queries {
            planner.purpose = *purpose;
            plans.push(planner.statement(query, &self.current).await?);
        }
        Ok(plans)
    }

    pub(super) async fn plan_view(
        &self,
        view: &View,
        state: &SessionState,
        mode: RuntimeMode,
    ) -> Result<LogicalPlan> {
        Planner::new(self, state, mode).view(view).await
    }

    pub(crate) async fn describe(
        &self,
        name: &TableName,
        state: &SessionState,
        mode: RuntimeMode,
    ) -> Result<Vec<ColumnDescription>> {
        let path = self.path(name)?;
        let view = match self.object(&path) {
            Some(Object::View(view)) => self.plan_view(view, state, mode).await?,
            _ => return self.definition(name, "DESCRIBE").await?.describe(state),
        };
        Ok(view.schema().fields().iter().map(described).collect())
    }

    /// The columns that a query finds in the files at `path`.
    pub(crate) async fn describe_files(path: &Name) -> Result<Vec<ColumnDescription>> {
        let spec = connector::filesystem::describe(&path.text, &Options::default(), &[]).await;
        Ok(spec.map_err(|it| it.at(path.span))?.schema().fields().iter().map(described).collect())
    }
}

fn described(field: &arrow::datatypes::FieldRef) -> ColumnDescription {
    ColumnDescription {
        name: field.name().clone(),
        sql_type: type_name(field.data_type()),
        nullable: field.is_nullable(),
        key: None,
        extras: None,
        watermark: None,
        comment: None,
    }
}
