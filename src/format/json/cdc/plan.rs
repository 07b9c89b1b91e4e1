//! What one scan reads of each message. Both readers work from this.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int8Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};

use super::envelope::{Metadata, MetadataKind};
use super::options::{CdcFormat, PAYLOAD};
use crate::format::DecodedBlock;
use crate::format::convert::{Converter, Misfit};
use crate::types::UTC;

#[derive(Debug)]
pub(super) struct ReadPlan {
    pub(super) format: CdcFormat,
    /// The columns of the images.
    pub(super) wanted: Fields,
    pub(super) metadata: Vec<&'static Metadata>,
}

impl ReadPlan {
    /// The path from a message to what `path` names within its payload.
    pub(super) fn path(&self, path: &[&'static str]) -> Vec<&'static str> {
        self.format.has_schema.then_some(PAYLOAD).into_iter().chain(path.iter().copied()).collect()
    }

    pub(super) fn metadata_path(&self, metadata: &Metadata) -> Vec<&'static str> {
        match metadata.kind {
            MetadataKind::Schema => metadata.path.to_vec(),
            _ => self.path(metadata.path),
        }
    }

    /// The metadata as its JSON is read.
    pub(super) fn stored_metadata(&self) -> Fields {
        let field =
            |it: &&Metadata| Field::new(format!("value.{}", it.key), it.kind.stored_type(), true);
        self.metadata.iter().map(field).collect()
    }

    pub(super) fn converter(&self) -> Converter {
        Converter::for_text(self.format.is_lenient())
    }

    /// Completes `rows`, which has the wanted columns, with the `stored` metadata and the changes.
    pub(super) fn complete(
        &self,
        rows: &mut DecodedBlock,
        stored: Vec<ArrayRef>,
        changes: Vec<i8>,
        mut converter: Converter,
    ) -> Result<(), Misfit> {
        for (metadata, column) in self.metadata.iter().zip(stored) {
            let column = match metadata.kind {
                MetadataKind::Time(unit) => {
                    cast(&column, &DataType::Timestamp(unit, Some(Arc::from(UTC))))?
                }
                _ => column,
            };
            let column = converter.convert(&column, &metadata.kind.data_type());
            rows.columns.push(column.map_err(|it| it.within(&format!("value.{}", metadata.key)))?);
        }
        rows.nulled += converter.nulled;
        rows.changes = Some(Int8Array::from(changes));
        Ok(())
    }
}
