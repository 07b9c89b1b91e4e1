//! A `filesystem` table, for reading.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result as DataFusionResult;
use windrow_udtf::{ChangelogMode, Scan, Source, Split, SplitEnumerator};

use super::follow::FolderFollower;
use super::scan::Checked;
use super::settings::{FileFormat, FileSettings};
use super::table::{FileTable, partitions};
use super::{listing, metadata};
use crate::connector::TableSpec;
use crate::error::Result;
use crate::format::Format;
use crate::types::UTC;

/// Checks the table's options, and touches no file.
pub(crate) fn source(spec: TableSpec) -> Result<Arc<dyn Source>> {
    let settings = FileSettings::new(&spec)?;
    let metadata = metadata::columns(&spec, &settings.format)?;
    Ok(Arc::new(FileSource(Arc::new(FileTable { spec, settings, metadata }))))
}

#[derive(Debug)]
struct FileSource(Arc<FileTable>);

impl FileSource {
    /// The table as a job of `session` reads it.
    fn table(&self, session: &dyn Session) -> Result<FileTable> {
        let zone = session.config_options().execution.time_zone.as_deref().unwrap_or(UTC);
        Ok(FileTable { settings: self.0.settings.in_zone(zone)?, ..FileTable::clone(&self.0) })
    }
}

#[async_trait]
impl Source for FileSource {
    fn schema(&self) -> SchemaRef {
        let mut fields = self.0.spec.schema().fields().to_vec();
        fields.extend(self.0.metadata.iter().map(|(field, _)| Arc::new(field.clone())));
        Arc::new(Schema::new(fields))
    }

    fn is_bounded(&self) -> bool {
        self.0.settings.monitor_interval.is_none()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.0.settings.format.cdc().map(Format::changelog_mode).unwrap_or_default()
    }

    fn has_dictionaries(&self) -> bool {
        matches!(self.0.settings.format, FileFormat::Parquet(_))
    }

    async fn splits(
        &self,
        scan: &Scan,
        session: &dyn Session,
    ) -> DataFusionResult<Vec<Arc<dyn Split>>> {
        let table = self.table(session)?.scan(scan, Checked::Table);
        let (own, keeps_all) = (Arc::clone(&table), !scan.may_skip_splits);
        let is_wanted = move |subfolders: &[String]| keeps_all || own.wants_folder(subfolders);
        let files = listing::list_some(&self.0.settings.path, is_wanted).await;
        let mut files = files.map_err(|error| error.at(self.0.spec.options.span("path")))?;
        files.retain(|file| keeps_all || table.wants_file(file));
        Ok(partitions(&table, files))
    }

    fn enumerator(
        &self,
        scan: &Scan,
        session: &dyn Session,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        let table = Arc::new(self.table(session)?);
        let enumerator = |interval| FolderFollower::new(table, scan.clone(), interval);
        Ok(self.0.settings.monitor_interval.map(|interval| Arc::new(enumerator(interval)) as _))
    }

    /// A followed file cannot be mended once the job has begun to read it.
    fn rejects_untimed_rows(&self) -> bool {
        let format = &self.0.settings.format;
        !self.is_bounded() && matches!(format, FileFormat::Text(it) if it.ignores_parse_errors())
    }
}
