//! JSON and CSV files: a piece for each block of whole records.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use windrow_udtf::{DecodedBatch, Piece, Rejection};

use super::blocks::{BLOCK_BYTES, Block, blocks};
use super::scan::FileScan;
use crate::error::Result;
use crate::format::{Decoder, Fault, TextFormat};

pub(super) async fn pieces(
    format: TextFormat,
    scan: Arc<FileScan>,
) -> Result<BoxStream<'static, Result<Piece>>> {
    let Some((decoder, blocks)) = open(&format, &scan).await? else {
        return Ok(stream::empty().boxed());
    };
    let decoder = Arc::new(decoder);
    let piece = move |block: Block| {
        let (scan, decoder) = (Arc::clone(&scan), Arc::clone(&decoder));
        stream::once(async move { decode(&block, &scan, &decoder) }.err_into()).boxed()
    };
    Ok(blocks.map_ok(piece).boxed())
}

/// The line on which a row begins, found by decoding the file again.
pub(super) async fn line_of(format: &TextFormat, scan: &FileScan, row: u64) -> Result<Option<u64>> {
    let Some((decoder, mut blocks)) = open(format, scan).await? else { return Ok(None) };
    let mut row = row as usize;
    while let Some(block) = blocks.try_next().await? {
        let rows = block.rows(&decoder).map_err(|fault| block.place(&scan.file, fault))?;
        match rows.offsets.get(row) {
            Some(offset) => return Ok(Some(block.line_at(*offset))),
            None => row -= rows.offsets.len(),
        }
    }
    Ok(None)
}

/// The file's decoder and its blocks of rows, unless it is empty.
async fn open(
    format: &TextFormat,
    scan: &FileScan,
) -> Result<Option<(Decoder, BoxStream<'static, Result<Block>>)>> {
    let mut blocks = blocks(format, scan.table.settings.encoding, &scan.file, BLOCK_BYTES);
    let Some(mut head) = blocks.try_next().await? else { return Ok(None) };
    let (decoder, start) = match format {
        TextFormat::Json(format) => {
            let columns = [&scan.table.declared, &scan.declared, &scan.wanted];
            (Decoder::Json(format.decoder(&scan.table.settings.selected, columns)), 0)
        }
        TextFormat::Cdc(format) => {
            (Decoder::Cdc(format.cdc_decoder(&scan.wanted, &scan.format_metadata)), 0)
        }
        TextFormat::Csv(format) => {
            // Some writers repeat the folders' columns in the file.
            let all = &scan.table.declared;
            let repeats =
                all.len() > scan.declared.len() && format.begins_with_row(&head.bytes, all);
            let declared = if repeats { all } else { &scan.declared };
            let decoder = format.decoder(&head.bytes, declared, &scan.wanted);
            let (decoder, start) = decoder.map_err(|fault| head.place(&scan.file, fault))?;
            (Decoder::Csv(decoder), start)
        }
    };
    for (column, Fault { offset, error }) in decoder.missing_columns() {
        if !scan.table.is_stored_somewhere(column).await {
            return Err(head.place(&scan.file, Fault { offset: *offset, error: error.clone() }));
        }
    }
    head.skip(start);
    Ok(Some((decoder, stream::iter([Ok(head)]).chain(blocks).boxed())))
}

fn decode(block: &Block, scan: &FileScan, decoder: &Decoder) -> Result<DecodedBatch> {
    let place = |fault| block.place(&scan.file, fault);
    let mut rows = block.rows(decoder).map_err(place)?;
    let batch = scan.assemble(std::mem::take(&mut rows.columns), rows.offsets.len());
    let mut decoded = DecodedBatch::from(batch.map_err(|misfit| place(rows.fault(misfit)))?);
    let lines = block.lines_at(rows.rejected.iter().map(|it| it.offset));
    let rejected = lines.into_iter().zip(rows.rejected);
    decoded.rejections =
        rejected.map(|(line, it)| Rejection::new(line, it.reason, it.record)).collect();
    decoded.places = scan.table.wants_places.then(|| block.lines_at(rows.offsets).into());
    decoded.changes = rows.changes;
    decoded.nulled_values = rows.nulled;
    decoded.stored_bytes = block.stored_bytes;
    Ok(decoded)
}
