//! A session whose jobs a cluster runs, and its likeness in each task.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use chrono::DateTime;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::catalog::{Catalog, Export};
use crate::error::{Error, Result};
use crate::job::{Cluster, ClusterJob, JobGraph, PlannedTask, Remote, UnplannedInsert, Work};
use crate::sql;

#[derive(Serialize, Deserialize)]
struct SessionSnapshot {
    settings: Vec<(String, String)>,
    catalog: Export,
    /// When the statement began, which is what `NOW()` gives in batch mode.
    began_us: Option<i64>,
}

impl Session {
    pub(crate) fn run_on(&mut self, cluster: Arc<dyn Cluster>) {
        self.cluster = Some(cluster);
    }

    /// The threads and the temporary folder that its settings give it.
    pub(crate) fn machine(&self) -> (usize, PathBuf) {
        let folder = self.settings.memory().folders.into_iter().next();
        (self.state().config().target_partitions(), folder.unwrap_or_else(std::env::temp_dir))
    }

    /// The catalog in which a job finds its tables.
    pub(super) fn catalog_of_job(&self) -> Result<Cow<'_, Catalog>> {
        Ok(match self.cluster {
            Some(_) => Cow::Owned(self.catalog.confined()?),
            None => Cow::Borrowed(&self.catalog),
        })
    }

    /// Where `query` is to run, unless here. It has been planned in `catalog` and `state`.
    pub(super) fn remote(
        &self,
        query: &sql::Query,
        catalog: &Catalog,
        state: &SessionState,
    ) -> Result<Option<Box<dyn Remote>>> {
        let Some(cluster) = self.cluster.clone() else { return Ok(None) };
        let began = state.execution_props().query_execution_start_time;
        let snapshot = SessionSnapshot {
            // The machines of the cluster may be in other zones than this one.
            settings: self.settings.with_default_zone(&self.settings.zone())?.of_job(),
            catalog: catalog.export(),
            began_us: began.map(|time| time.timestamp_micros()),
        };
        let session = postcard::to_stdvec(&snapshot).map_err(Error::internal)?;
        let (tasks, query) = (self.settings.tasks(), query.clone());
        Ok(Some(Box::new(ClusterJob { cluster, session, tasks, query })))
    }

    /// Plans the query of a task. The settings of its own machine come before those of the job.
    pub(crate) async fn plan_task(
        graph: JobGraph,
        own: &[(String, String)],
    ) -> Result<PlannedTask> {
        let snapshot: SessionSnapshot =
            postcard::from_bytes(&graph.session).map_err(Error::internal)?;
        let mut session = Self::new()?;
        snapshot.settings.iter().chain(own).try_for_each(|(key, value)| session.set(key, value))?;
        let (mut state, mode) = (session.state(), session.settings.mode());
        state.execution_props_mut().query_execution_start_time =
            snapshot.began_us.and_then(DateTime::from_timestamp_micros);
        session.catalog.import(snapshot.catalog, &state)?;
        let catalog = &session.catalog;
        match graph.work {
            Work::Query { query, wants_changes } => {
                let logical = catalog.plan(&[&query], &state, mode).await?.remove(0);
                let plan = session.with_settings(sql::intervals_as_text(logical)?, state, None)?;
                PlannedTask::of_query(plan, wants_changes, graph.tasks).await
            }
            Work::Insert { insert, client_sink, keeps_dropped_rows } => {
                let destination = match client_sink {
                    Some(sink) => catalog.with_sink(&insert, Box::new(sink))?,
                    None => {
                        let console = session.console.in_zone(session.settings.zone());
                        session.open_sink(&insert, &console).await?
                    }
                };
                let logical = catalog.plan(&[&insert.query], &state, mode).await?.remove(0);
                let plan = session.with_settings(logical, state, None)?;
                let unplanned = UnplannedInsert { insert: &insert, plan, destination };
                PlannedTask::of_insert(unplanned, keeps_dropped_rows, graph.tasks).await
            }
        }
    }
}
