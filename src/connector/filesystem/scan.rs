//! What a query reads of each file, and how its batches are put together: some columns come from
//! the file, and the others from its metadata or the names of its folders.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, RecordBatch, RecordBatchOptions, StringArray, UInt32Array, new_null_array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use tokio::sync::OnceCell;
use windrow_udtf::{Scan, TimeSlices};

use super::file::DataFile;
use super::metadata::Key;
use super::parquet::Statistics;
use super::prune::Filter;
use super::settings::FileSettings;
use super::shape::{fold_of, shape_of};
use super::{hive, listing};
use crate::connector::TableSpec;
use crate::connector::metadata::Origin;
use crate::error::{Error, Result};
use crate::format::convert::{Converter, Misfit, StoredAs, check_is_unique, position_of};
use crate::format::uuid::spelled;
use crate::options::nearest;
use crate::types::zone::Zone;

/// The files of which at least one must have each column.
pub(super) enum Checked {
    Nothing,
    Files(Vec<Arc<DataFile>>),
    /// All the table's, whether they are read or not.
    Table,
}

/// What the files of one scan share.
pub(super) struct TableScan {
    pub(super) settings: FileSettings,
    checked: Checked,
    filter: Option<Filter>,
    /// Set if single rows may be left out: the query's filter, and that as tests of statistics.
    pub(super) row_filter: Option<Arc<dyn PhysicalExpr>>,
    pub(super) statistics: Option<Statistics>,
    pub(super) slices: Option<TimeSlices>,
    pub(super) batch_rows: usize,
    pub(super) wants_places: bool,
    /// All the table's stored columns.
    pub(super) declared: Fields,
    partition_keys: Vec<String>,
    metadata: Vec<(Field, Origin<Key>)>,
    schema: SchemaRef,
    /// The `NOT NULL` columns, by their position in `schema`.
    required: Vec<usize>,
    /// For each of `declared`, whether some file has it. Asked only when another lacks it.
    is_stored_somewhere: Vec<OnceCell<bool>>,
}

impl TableScan {
    pub(super) fn new(
        spec: &TableSpec,
        settings: &FileSettings,
        metadata: &[(Field, Origin<Key>)],
        scan: &Scan,
        checked: Checked,
    ) -> Self {
        let all = spec.schema().fields().to_vec().into_iter();
        let all = all
            .chain(metadata.iter().map(|(field, _)| Arc::new(field.clone().with_nullable(true))));
        let all = Arc::new(Schema::new(all.collect::<Fields>()));
        let of_rows = scan.filter.as_ref().filter(|_| scan.may_skip_rows);
        let is_required =
            |at: &usize| spec.columns.get(scan.columns[*at]).is_some_and(|column| !column.nullable);
        Self {
            settings: settings.clone(),
            checked,
            filter: scan.filter.as_ref().map(|filter| Filter::new(filter, &all)),
            row_filter: of_rows.cloned(),
            slices: scan.slices.clone(),
            statistics: of_rows.and_then(|filter| Statistics::new(filter, &all)),
            batch_rows: scan.batch_rows.max(1),
            wants_places: scan.wants_places,
            declared: spec.schema().fields().clone(),
            partition_keys: spec.partition_keys.clone(),
            metadata: metadata.to_vec(),
            schema: Arc::clone(&scan.schema),
            required: (0..scan.columns.len()).filter(is_required).collect(),
            is_stored_somewhere: spec.columns.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    /// The value that the folders in the path `name` give a column, if they give one. A partition key
    /// may be anywhere in the path; any other column only in the `subfolders` of the table's folder.
    fn value_in_path(
        &self,
        name: &str,
        subfolders: &[String],
        column: &str,
    ) -> Option<Option<String>> {
        let value_in = |folder: &str| {
            let (key, value) = hive::parse(folder, &self.settings.default_partition)?;
            (key == column).then_some(value)
        };
        match self.partition_keys.iter().any(|key| key == column) {
            true => {
                Path::new(name).iter().rev().skip(1).find_map(|folder| value_in(folder.to_str()?))
            }
            false => subfolders.iter().rev().find_map(|folder| value_in(folder)),
        }
    }

    fn folder_value(&self, file: &DataFile, column: &str) -> Result<Option<Option<String>>> {
        let (name, value) = (&file.name, self.value_in_path(&file.name, &file.subfolders, column));
        if value.is_none() && self.partition_keys.iter().any(|key| key == column) {
            let error = format!("{name} is in no folder `{column}=…`, as PARTITIONED BY requires");
            return Err(Error::data(error));
        }
        Ok(value)
    }

    /// Whether the query may want rows from beneath these `subfolders` of the table's folder.
    pub(super) fn wants_folder(&self, subfolders: &[String]) -> bool {
        let name = subfolders.join("/") + "/file";
        let known = |field: &Field| {
            self.declared.find(field.name())?;
            constant(field, self.value_in_path(&name, subfolders, field.name())?).ok()
        };
        self.filter.as_ref().is_none_or(|filter| filter.may_pass(&known))
    }

    pub(super) fn wants_file(&self, file: &DataFile) -> bool {
        let known = |field: &Field| self.constant(file, field).ok()?;
        self.filter.as_ref().is_none_or(|filter| filter.may_pass(&known))
    }

    fn metadata_origin(&self, field: &Field) -> Option<Origin<Key>> {
        self.metadata.iter().find(|(of, _)| of.name() == field.name()).map(|(_, origin)| *origin)
    }

    /// The one value that the metadata or the folders of `file` give a column, if they give one.
    fn constant(&self, file: &DataFile, field: &Field) -> Result<Option<ArrayRef>> {
        match self.metadata_origin(field) {
            Some(Origin::Connector(key)) => {
                return Ok(Some(cast(&key.value(file), field.data_type())?));
            }
            Some(Origin::Format(_)) => return Ok(None),
            None => {}
        }
        let value = self.folder_value(file, field.name())?.map(|value| constant(field, value));
        value.transpose().map_err(|error| error.context(format!("the folder of {}", file.name)))
    }

    /// Whether any file has a column that one lacks. If none has, its name is taken for a misspelling.
    pub(super) async fn is_stored_somewhere(&self, column: &str) -> bool {
        const HEADER_BYTES: usize = 16 << 10;

        let Some((position, _)) = self.declared.find(column) else { return false };
        let FileSettings { path, format, encoding, is_inferred, .. } = &self.settings;
        let search = || async {
            let files = match &self.checked {
                _ if *is_inferred => return true,
                Checked::Nothing => return true,
                Checked::Files(files) => files.clone(),
                Checked::Table => listing::list(path).await.unwrap_or_default(),
            };
            let fold = fold_of(format).unwrap_or(str::to_owned);
            // A column that was added lately is in the last files.
            for file in files.iter().rev() {
                match shape_of(format, *encoding, file, HEADER_BYTES).await {
                    Ok(shape) if shape.names().any(|it| fold(it) == fold(column)) => return true,
                    // A followed file that was read and removed may have had the column.
                    Err(_) if !file.is_unchanged().await => return true,
                    _ => {}
                }
            }
            false
        };
        *self.is_stored_somewhere[position].get_or_init(search).await
    }
}

/// The scan of one file.
pub(super) struct FileScan {
    pub(super) table: Arc<TableScan>,
    pub(super) file: Arc<DataFile>,
    /// The table's columns that the folders do not give.
    pub(super) declared: Fields,
    /// Those of them that are scanned, in the types that the scan asks for.
    pub(super) wanted: Fields,
    /// The scanned metadata that the format gives, after `wanted`.
    pub(super) format_metadata: Vec<usize>,
    /// For each scanned column, the one value that the metadata or the folders give it.
    constants: Vec<Option<ArrayRef>>,
}

impl FileScan {
    pub(super) fn new(table: Arc<TableScan>, file: Arc<DataFile>) -> Result<Self> {
        let mut declared = Vec::new();
        for field in &table.declared {
            if table.folder_value(&file, field.name())?.is_none() {
                declared.push(Arc::clone(field));
            }
        }
        let (mut wanted, mut format_metadata, mut constants) = (Vec::new(), Vec::new(), Vec::new());
        for field in table.schema.fields() {
            let value = table.constant(&file, field)?;
            match table.metadata_origin(field) {
                Some(Origin::Format(at)) => format_metadata.push(at),
                _ => wanted.extend(value.is_none().then(|| Arc::clone(field))),
            }
            constants.push(value);
        }
        Ok(Self {
            declared: declared.into(),
            wanted: wanted.into(),
            format_metadata,
            constants,
            table,
            file,
        })
    }

    pub(super) fn empty_batch(&self) -> RecordBatch {
        RecordBatch::new_empty(Arc::clone(&self.table.schema))
    }

    /// A batch in the scan's schema, given a column for each of `wanted` and `format_metadata`.
    pub(super) fn assemble(
        &self,
        stored: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<RecordBatch, Misfit> {
        let mut stored = stored.into_iter();
        let repeat = |value| take(value, &UInt32Array::from_value(0, rows), None);
        let columns = self.constants.iter().filter_map(|constant| match constant {
            Some(value) => Some(repeat(value)),
            None => stored.next().map(Ok),
        });
        let batch = RecordBatch::try_new_with_options(
            Arc::clone(&self.table.schema),
            columns.collect::<Result<_, _>>()?,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        for &column in &self.table.required {
            let nulls = batch.column(column).logical_nulls().filter(|of| of.null_count() > 0);
            if let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                let error = Error::data("it is declared NOT NULL, but the value is NULL");
                return Err(
                    Misfit::new(Some(row), error).within(batch.schema().field(column).name())
                );
            }
        }
        Ok(batch)
    }

    /// Matches `wanted` by name with the columns of a file that has types of its own.
    ///
    /// As in Flink, a column that the file lacks is NULL, so that a table can gain columns. But
    /// one that every file lacks is taken for a misspelling.
    pub(super) async fn project(self: &Arc<Self>, stored: &Fields) -> Result<Projection> {
        let positions: Vec<_> =
            self.wanted.iter().map(|of| position_of(of.name(), stored)).collect();
        for (field, position) in self.wanted.iter().zip(&positions) {
            check_is_unique(field.name(), stored)
                .map_err(|misfit| misfit.into_error().context(&self.file.name))?;
            if position.is_none() && !self.table.is_stored_somewhere(field.name()).await {
                return Err(self.no_such_column(field.name(), stored));
            }
        }
        let mut columns: Vec<_> = positions.iter().flatten().copied().collect();
        columns.sort_unstable();
        columns.dedup();
        let in_batch = |position: &Option<usize>| columns.binary_search(position.as_ref()?).ok();
        let positions = positions.iter().map(in_batch).collect();
        Ok(Projection { scan: Arc::clone(self), columns, positions })
    }

    fn no_such_column(&self, column: &str, stored: &Fields) -> Error {
        let is_alone = self.table.settings.path == self.file.name;
        let others = if is_alone { "" } else { ", nor has any other file" };
        let error = Error::data(format!("{} has no column `{column}`{others}", self.file.name));
        let names = || stored.iter().map(|field| field.name().as_str());
        error.with_help(match nearest(column, names()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("its columns are {}", names().collect::<Vec<_>>().join(", ")),
        })
    }
}

fn constant(field: &Field, value: Option<String>) -> Result<ArrayRef> {
    let text: ArrayRef = Arc::new(StringArray::from(vec![value]));
    Converter::new(StoredAs::Text)
        .convert(&text, field.data_type())
        .map_err(|misfit| misfit.within(field.name()).into_error())
}

/// The columns to read of a Parquet or Arrow file.
pub(super) struct Projection {
    pub(super) scan: Arc<FileScan>,
    /// Positions among the file's columns, ascending.
    pub(super) columns: Vec<usize>,
    /// For each wanted column, its position in `columns`.
    positions: Vec<Option<usize>>,
}

impl Projection {
    /// The wanted field that is read from the file's column `position`.
    pub(super) fn wanted(&self, position: usize) -> Option<&Field> {
        let in_batch = self.columns.binary_search(&position).ok()?;
        Some(&self.scan.wanted[self.positions.iter().position(|of| *of == Some(in_batch))?])
    }

    /// A batch in the scan's schema, from a batch of `columns`. `rows_before` tells how many rows of the
    /// file stand before one of its rows.
    /// An instant that is declared as a local time, or the reverse, is converted in `zone`.
    pub(super) fn conform(
        &self,
        batch: &RecordBatch,
        rows_before: impl Fn(usize) -> u64,
        zone: Zone,
    ) -> Result<RecordBatch> {
        let (scan, rows) = (&self.scan, batch.num_rows());
        let stored =
            self.positions.iter().zip(&scan.wanted).map(|(position, field)| match position {
                Some(at) => {
                    spelled(batch.column(*at), batch.schema_ref().field(*at), field.data_type())
                }
                None => new_null_array(field.data_type(), rows),
            });
        Converter::in_zone(zone)
            .exact_if(scan.table.settings.is_inferred)
            .columns(&stored.collect::<Vec<_>>(), &scan.wanted)
            .and_then(|columns| scan.assemble(columns, rows))
            .map_err(|misfit| match misfit.row.map(|row| rows_before(row) + 1) {
                Some(row) => misfit.into_error().context(format!("{}, row {row}", scan.file.name)),
                None => misfit.into_error().context(&scan.file.name),
            })
    }
}
