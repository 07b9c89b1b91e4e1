//! A [`StreamTable`] by itself, in a query that needs no steps.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::column_set::ColumnSet;
use super::pipeline::Pipeline;
use super::scan::{ScanRequest, SharedScans};
use super::settings::JobSettings;
use super::step_loop::StepPlan;
use super::steps_exec::StepsExec;
use crate::source::{ArrivalNeed, StreamTable};
use crate::stream::{ChangelogMode, RowOrder};

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.over_stored(filter) {
            // An upsert that fails the filter still replaces a row that has passed it.
            Some(_) if self.changelog_mode != ChangelogMode::Upsert => {
                TableProviderFilterPushDown::Inexact
            }
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if self.is_changelog() {
            return plan_err!("`{}` has changes, so its session needs `register`", self.name);
        }
        let columns = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let schema = Arc::new(self.schema.project(&columns)?);
        let order = RowOrder::Defined;
        let (filters, keys) = (filters.to_vec(), ColumnSet::NONE);
        let request = ScanRequest {
            columns,
            filters,
            keys,
            lateness: ArrivalNeed::Ignored,
            order,
            sliced: None,
        };
        let chunks = self.open(request, &SharedScans::default(), session).await?;
        let pipeline =
            Pipeline::new(JobSettings::of(session.config()).threads, session.runtime_env());
        let stream = pipeline.add_table(chunks);
        Ok(Arc::new(StepsExec::new(StepPlan { stream, pipeline, schema, order })))
    }
}
