//! A Kafka table, for reading.

use crate::format::Formats;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result as DataFusionResult;
use windrow_udtf::{ChangelogMode, Scan, Source, Split, SplitEnumerator};

use super::decode::Decoder;
use super::follow::KafkaSplitEnumerator;
use super::layout::Flavor;
use super::messages::{Metadata, metadata_columns};
use super::settings::KafkaSettings;
use crate::connector::TableSpec;
use crate::connector::metadata::Origin;
use crate::connector::refusal::RefusedRows;
use crate::error::Result;

/// Checks the table's options, and opens no connection.
pub(in crate::connector) fn source(
    mut spec: TableSpec,
    flavor: Flavor,
    formats: &Formats,
) -> Result<Arc<dyn Source>> {
    // A table that is read may be written too.
    RefusedRows::from_options(&mut spec.options)?;
    let settings = Arc::new(KafkaSettings::new(&spec, flavor, formats)?);
    settings.check_readable()?;
    let (fields, metadata): (Vec<_>, _) =
        metadata_columns(&spec, &settings.layout)?.into_iter().unzip();
    let schema = Arc::new(Schema::try_merge([(*spec.schema()).clone(), Schema::new(fields)])?);
    Ok(Arc::new(KafkaSource { spec, settings, schema, metadata }))
}

#[derive(Debug)]
struct KafkaSource {
    spec: TableSpec,
    settings: Arc<KafkaSettings>,
    schema: SchemaRef,
    metadata: Vec<Origin<Metadata>>,
}

#[async_trait]
impl Source for KafkaSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn is_bounded(&self) -> bool {
        self.settings.range.end.is_some()
    }

    fn changelog_mode(&self) -> ChangelogMode {
        self.settings.layout.changelog_mode()
    }

    async fn splits(&self, _: &Scan, _: &dyn Session) -> DataFusionResult<Vec<Arc<dyn Split>>> {
        Ok(Vec::new())
    }

    fn enumerator(
        &self,
        scan: &Scan,
        _: &dyn Session,
    ) -> DataFusionResult<Option<Arc<dyn SplitEnumerator>>> {
        let decoder = Decoder::new(&self.spec, &self.settings.layout, &self.metadata, scan);
        Ok(Some(Arc::new(KafkaSplitEnumerator::new(Arc::clone(&self.settings), decoder))))
    }

    /// A message cannot be mended, and would else stop the job on every run.
    fn rejects_untimed_rows(&self) -> bool {
        self.settings.layout.value.format.ignores_parse_errors()
    }
}
