//! `bare_decoder COLUMN,... FILE`: decodes those columns of a Parquet file on all cores, with the
//! `parquet` crate at its best, and does nothing else. It is the floor under a query's time.

use std::error::Error;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use arrow::datatypes::{DataType, Field, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Result<()> {
    let [_, columns, path] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: bare_decoder COLUMN,... FILE".into());
    };
    let metadata = keeping_dictionaries(&File::open(path)?)?;
    let columns = ProjectionMask::columns(metadata.parquet_schema(), columns.split(','));
    let next_group = AtomicUsize::new(0);
    let decode = || -> Result<usize> {
        let mut rows = 0;
        loop {
            let group = next_group.fetch_add(1, Ordering::Relaxed);
            if group >= metadata.metadata().num_row_groups() {
                return Ok(rows);
            }
            let file = File::open(path)?;
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata.clone())
                .with_projection(columns.clone())
                .with_row_groups(vec![group])
                .with_batch_size(8192);
            for batch in reader.build()? {
                rows += batch?.num_rows();
            }
        }
    };
    let cores = thread::available_parallelism()?.get();
    let rows = thread::scope(|scope| -> Result<usize> {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(decode)).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread panicked")?).sum()
    })?;
    println!("{rows}");
    Ok(())
}

/// Text stays dictionary-encoded, which spares copying it for each row.
fn keeping_dictionaries(file: &File) -> Result<ArrowReaderMetadata> {
    let plain = ArrowReaderMetadata::load(file, ArrowReaderOptions::new())?;
    let dictionary = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let fields = plain.schema().fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 => Field::clone(field).with_data_type(dictionary.clone()),
        _ => Field::clone(field),
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let options = ArrowReaderOptions::new().with_schema(schema);
    Ok(ArrowReaderMetadata::try_new(Arc::clone(plain.metadata()), options)?)
}
