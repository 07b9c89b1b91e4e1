//! The options of a `filesystem` table. One table may be both read and written, so source and
//! sink check the same set.

use std::time::Duration;

use arrow::datatypes::Fields;
use encoding_rs::Encoding;
use parquet::basic::Compression;

use super::{hive, location};
use crate::connector::TableSpec;
use crate::connector::lookup::Caching;
use crate::connector::loss::OnLoss;
use crate::error::{Error, Result};
use crate::format::TextFormat;
use crate::format::json::CdcFormat;
use crate::options::{Options, duration_ms, size_in_bytes};
use crate::types::type_name;
use crate::types::zone::Zone;

pub(super) const ENCODING: &str = "windrow.encoding";

/// The option that a quoted path has.
pub(super) const INFERRED: &str = "windrow.inferred-columns";

/// What the query of a quoted path selects by name, a name on each line.
pub(super) const SELECTED: &str = "windrow.selected-columns";

const FORMATS: &str = "'parquet', 'arrow', 'json', 'csv', 'debezium-json', 'canal-json' and \
                       'maxwell-json'";

/// Flink's options that tune planning, the timing of commits or the number of files, and leave
/// the rows as they are.
const WITHOUT_EFFECT: [&str; 11] = [
    "auto-compaction",
    "compaction.file-size",
    "partition.time-extractor.kind",
    "partition.time-extractor.timestamp-formatter",
    "partition.time-extractor.timestamp-pattern",
    "sink.parallelism",
    "sink.partition-commit.watermark-time-zone",
    "sink.rolling-policy.check-interval",
    "sink.rolling-policy.rollover-interval",
    "sink.shuffle-by-partition.enable",
    "source.report-statistics",
];

#[derive(Debug, Clone)]
pub(super) enum FileFormat {
    Parquet(ParquetFormat),
    Arrow,
    Text(TextFormat),
}

#[derive(Debug, Clone)]
pub(super) struct ParquetFormat {
    pub(super) compression: Compression,
    /// The value of 'parquet.utc-timezone'. With none, timestamps are read as with `false`, and
    /// written as with `true`, which is what their types in Parquet mean to every reader but Flink.
    pub(super) utc_timezone: Option<bool>,
}

#[derive(Debug, Clone)]
pub(super) struct FileSettings {
    pub(super) path: String,
    pub(super) format: FileFormat,
    /// The code page of a text that is not UTF-8.
    pub(super) encoding: Option<&'static Encoding>,
    /// Whether the columns were inferred, so that no value may change to fit them.
    pub(super) is_inferred: bool,
    pub(super) selected: Vec<String>,
    /// What a folder calls a NULL.
    pub(super) default_partition: String,
    /// The size past which the sink begins another file.
    pub(super) file_size_bytes: u64,
    /// The empty file that marks each folder that a commit wrote to.
    pub(super) success_file: Option<String>,
    /// Whether that file is asked for later than a folder's first commit.
    pub(super) delays_success: bool,
    /// How often a source that follows its folder looks for new files.
    pub(super) monitor_interval: Option<Duration>,
    pub(super) on_loss: OnLoss,
    /// The zone in which a stored instant is a local time. See [`Self::in_zone`].
    pub(super) zone: Zone,
}

impl FileSettings {
    pub(super) fn new(spec: &TableSpec) -> Result<Self> {
        let mut options = spec.options.clone();
        Caching::take(&mut options)?;
        let path = options.take_required("path")?;
        location::local_path(&path).map_err(|error| error.at(options.span("path")))?;
        let is_inferred = options.clone().take_bool(INFERRED)? == Some(true);
        let selected = options.take(SELECTED).unwrap_or_default();
        let format = FileFormat::from_options(&mut options)?;
        let encoding = format.take_encoding(&mut options)?;
        check_columns(spec, &format)?;

        let default_partition = options
            .take_parsed("partition.default-name", "a folder's name", file_name)?
            .unwrap_or_else(|| hive::FLINK_DEFAULT.to_owned());
        let file_size_bytes = options
            .take_parsed("sink.rolling-policy.file-size", "a size such as '128MB'", size_in_bytes)?
            .unwrap_or(128 << 20);
        let success_name = options
            .take_parsed("sink.partition-commit.success-file.name", "a file's name", file_name)?
            .unwrap_or_else(|| "_SUCCESS".to_owned());
        let success_file =
            options.take_parsed("sink.partition-commit.policy.kind", "'success-file'", |kind| {
                (kind == "success-file").then_some(success_name)
            })?;
        for key in WITHOUT_EFFECT {
            options.take(key);
        }
        let triggers = [("process-time", false), ("partition-time", true)];
        let by_time =
            options.take_choice("sink.partition-commit.trigger", &triggers)? == Some(true);
        let delay_ms = options.take_duration_ms("sink.partition-commit.delay")?.unwrap_or(0);
        let delays_success = success_file.is_some() && (by_time || delay_ms > 0);
        let monitor_interval =
            options.take_parsed("source.monitor-interval", "a duration above zero", |text| {
                duration_ms(text).filter(|ms| *ms > 0).map(|ms| Duration::from_millis(ms as u64))
            })?;
        let on_loss = match monitor_interval {
            Some(_) => OnLoss::from_options(&mut options)?,
            None => OnLoss::Fail,
        };
        if let Some(span) = options.span("source.path.regex-pattern") {
            return Err(Error::unsupported(
                "the option 'source.path.regex-pattern' is not supported",
            )
            .at(span)
            .with_help("put a glob in 'path', such as 'logs/*.json'"));
        }
        options.finish(format!("a 'filesystem' table in the format '{}'", format.name()))?;
        Ok(Self {
            path,
            format,
            encoding,
            is_inferred,
            selected: selected.lines().map(str::to_owned).collect(),
            default_partition,
            file_size_bytes,
            success_file,
            delays_success,
            monitor_interval,
            on_loss,
            zone: Zone::UTC,
        })
    }

    /// A copy for a job whose session is in `zone`.
    pub(super) fn in_zone(&self, zone: &str) -> Result<Self> {
        let zone = match self.format {
            FileFormat::Parquet(ParquetFormat { utc_timezone: Some(true), .. }) => Zone::UTC,
            _ => Zone::parse(zone)?,
        };
        Ok(Self { zone, ..self.clone() })
    }
}

impl FileFormat {
    pub(super) fn from_options(options: &mut Options) -> Result<Self> {
        let name = options.take_required("format")?;
        let is_inferred = options.take_bool(INFERRED)? == Some(true);
        if let Some(format) = TextFormat::from_options(&name, options)? {
            return Ok(Self::Text(if is_inferred {
                format.with_inferred_columns()?
            } else {
                format
            }));
        }
        match name.as_str() {
            "parquet" => parquet_options(options).map(Self::Parquet),
            "arrow" => Ok(Self::Arrow),
            _ => Err(crate::format::unsupported_format(&name, options)
                .with_help(format!("the formats are {FORMATS}"))),
        }
    }

    /// The code page of a text, unless it is UTF-8.
    pub(super) fn take_encoding(&self, options: &mut Options) -> Result<Option<&'static Encoding>> {
        let Self::Text(_) = self else { return Ok(None) };
        let expected = "a code page such as 'GBK', 'Shift_JIS' or 'windows-1252'";
        let find = |name: &str| Encoding::for_label_no_replacement(name.as_bytes());
        Ok(options.take_parsed(ENCODING, expected, find)?.filter(|it| *it != encoding_rs::UTF_8))
    }

    /// Set if the files hold changes.
    pub(super) fn cdc(&self) -> Option<&CdcFormat> {
        if let Self::Text(TextFormat::Cdc(format)) = self { Some(format) } else { None }
    }

    /// The extension of the files that the sink writes.
    pub(super) fn extension(&self) -> &'static str {
        if self.cdc().is_some() { "json" } else { self.name() }
    }

    /// The value of 'format'.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Parquet(_) => "parquet",
            Self::Arrow => "arrow",
            Self::Text(TextFormat::Json(_)) => "json",
            Self::Text(TextFormat::Cdc(format)) => format.name(),
            Self::Text(TextFormat::Csv(_)) => "csv",
        }
    }
}

fn parquet_options(options: &mut Options) -> Result<ParquetFormat> {
    // The `parquet` crate does not write INT96.
    let key = "parquet.write.int64.timestamp";
    if options.take_bool(key)? == Some(false) {
        let error = Error::unsupported(format!("'{key}' can only be 'true'"));
        return Err(error.at(options.span(key)));
    }
    let utc_timezone = options.take_bool("parquet.utc-timezone")?;
    let codecs = "'SNAPPY', 'ZSTD', 'GZIP', 'LZ4_RAW' or 'UNCOMPRESSED'";
    let codec = options.take_parsed("parquet.compression", codecs, |name| {
        Some(match name.to_uppercase().as_str() {
            "SNAPPY" => Compression::SNAPPY,
            "ZSTD" => Compression::ZSTD(Default::default()),
            "GZIP" => Compression::GZIP(Default::default()),
            "LZ4_RAW" => Compression::LZ4_RAW,
            "UNCOMPRESSED" => Compression::UNCOMPRESSED,
            _ => return None,
        })
    })?;
    Ok(ParquetFormat { compression: codec.unwrap_or(Compression::SNAPPY), utc_timezone })
}

fn check_columns(spec: &TableSpec, format: &FileFormat) -> Result<()> {
    let schema = spec.schema();
    let (keys, stored): (Vec<_>, Vec<_>) =
        schema.fields().iter().cloned().partition(|of| spec.partition_keys.contains(of.name()));
    if let Some(key) = keys.iter().find(|key| key.data_type().is_nested()) {
        let (name, of) = (key.name(), type_name(key.data_type()));
        return Err(Error::script(format!("cannot partition by `{name}`, whose type is {of}")));
    }
    if stored.is_empty() {
        let name = &spec.name;
        return Err(Error::script(format!("`{name}` needs a column that is not a partition key")));
    }
    match format {
        FileFormat::Text(format) => format.check(&Fields::from(stored)),
        FileFormat::Parquet(_) | FileFormat::Arrow => Ok(()),
    }
}

fn file_name(text: &str) -> Option<String> {
    (!matches!(text, "" | "." | "..") && !text.contains(['/', '\\'])).then(|| text.to_owned())
}
