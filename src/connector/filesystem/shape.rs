//! The columns of one file, as it states them or as its first block suggests.

use std::sync::Arc;

use encoding_rs::Encoding;
use futures::TryStreamExt;

use super::blocks::{BLOCK_BYTES, blocks};
use super::file::DataFile;
use super::settings::FileFormat;
use super::{ipc, parquet};
use crate::error::{Error, Result};
use crate::format::infer::{Fold, Shape};
use crate::format::{TextFormat, csv};

/// Of a text, about `sample_bytes` are read.
pub(super) async fn shape_of(
    format: &FileFormat,
    encoding: Option<&'static Encoding>,
    file: &Arc<DataFile>,
    sample_bytes: usize,
) -> Result<Shape> {
    let text = match format {
        FileFormat::Parquet(_) => {
            let is_sampled = sample_bytes >= BLOCK_BYTES;
            return Ok(Shape::of_fields(&parquet::fields(file, is_sampled).await?));
        }
        FileFormat::Arrow => return Ok(Shape::of_fields(&ipc::fields(file).await?)),
        FileFormat::Text(text) => text.clone(),
    };
    let mut blocks = blocks(&text, encoding, file, sample_bytes);
    // A block may hold nothing but blank lines, or the beginning of an array.
    while let Some(head) = blocks.try_next().await? {
        let (text, file) = (text.clone(), Arc::clone(file));
        let infer = move || head.shape(&text).map_err(|fault| head.place(&file, fault));
        match tokio::task::spawn_blocking(infer).await.map_err(Error::internal)?? {
            Shape::Unknown => {}
            shape => return Ok(shape),
        }
    }
    Ok(Shape::Unknown)
}

/// How the names of columns are matched if they are not spelled alike.
pub(super) fn fold_of(format: &FileFormat) -> Option<Fold> {
    match format {
        FileFormat::Parquet(_) | FileFormat::Arrow => Some(str::to_ascii_lowercase),
        FileFormat::Text(TextFormat::Csv(_)) => Some(csv::fold),
        FileFormat::Text(TextFormat::Json(_) | TextFormat::Cdc(_)) => None,
    }
}
