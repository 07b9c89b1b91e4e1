//! DataFusion's own tables and plans, as sources.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::contract::{Scan, Source};
use super::split::{DecodedBatch, Piece, Split};

/// Whether the rows of `plan` come to an end. DataFusion says so of every limit, even of one that
/// is only an OFFSET.
pub(crate) fn ends(plan: &Arc<dyn ExecutionPlan>) -> bool {
    !plan.boundedness().is_unbounded()
        && (plan.fetch().is_some() || plan.children().into_iter().all(ends))
}

/// Whether `plan` can be read to its end without waiting for rows, as a LIMIT of a live table must.
pub(crate) fn is_stored(plan: &Arc<dyn ExecutionPlan>) -> bool {
    !plan.boundedness().is_unbounded() && plan.children().into_iter().all(is_stored)
}

/// A source whose splits are the output partitions of a plan. Each has a watermark of its own.
#[derive(Debug)]
pub(crate) enum PlanSource {
    Table(Arc<dyn TableProvider>),
    /// A plan that is read whole, in the order of its columns.
    Plan(Arc<dyn ExecutionPlan>),
}

#[async_trait]
impl Source for PlanSource {
    fn schema(&self) -> SchemaRef {
        match self {
            Self::Table(table) => table.schema(),
            // The columns of a join may have equal names, and a table's go by name.
            Self::Plan(plan) => {
                let mut seen = HashSet::new();
                let unique = |field: &FieldRef| {
                    let mut name = field.name().clone();
                    while !seen.insert(name.clone()) {
                        name.push('_');
                    }
                    Field::clone(field).with_name(name)
                };
                Arc::new(Schema::new(Fields::from_iter(plan.schema().fields().iter().map(unique))))
            }
        }
    }

    /// A table's boundedness is unknown until it is scanned, so [`Split::is_bounded`] decides.
    fn is_bounded(&self) -> bool {
        true
    }

    async fn splits(&self, scan: &Scan, session: &dyn Session) -> Result<Vec<Arc<dyn Split>>> {
        let plan = match self {
            Self::Table(table) => table.scan(session, Some(&scan.columns), &[], None).await?,
            Self::Plan(plan) => Arc::clone(plan),
        };
        let partition = |index| {
            let name = format!("partition {index}");
            let (plan, context) = (Arc::clone(&plan), session.task_ctx());
            Arc::new(PlanSplit { name, plan, index, context }) as _
        };
        Ok((0..plan.output_partitioning().partition_count()).map(partition).collect())
    }
}

struct PlanSplit {
    name: String,
    plan: Arc<dyn ExecutionPlan>,
    index: usize,
    context: Arc<TaskContext>,
}

impl Split for PlanSplit {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_bounded(&self) -> bool {
        ends(&self.plan)
    }

    fn read(&self) -> BoxStream<'static, Result<Piece>> {
        let (plan, index, context) =
            (Arc::clone(&self.plan), self.index, Arc::clone(&self.context));
        stream::once(
            async move { Ok(plan.execute(index, context)?.map_ok(DecodedBatch::from).boxed()) },
        )
        .boxed()
    }
}

impl fmt::Debug for PlanSplit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.name, self.plan.name())
    }
}
