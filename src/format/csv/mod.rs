//! CSV, with Flink's options, and as people really save it.

mod header;
mod inferred;
mod read;
mod records;
mod scan;
mod write;

use arrow::datatypes::{DataType, Fields};

pub(crate) use self::header::fold;
pub(crate) use self::read::CsvDecoder;
pub(crate) use self::write::write_rows;
use super::text::Style;
use crate::error::{Error, Result};
use crate::options::Options;
use crate::types::type_name;

/// Flink's `csv.*` options.
#[derive(Debug, Clone)]
pub(crate) struct CsvFormat {
    delimiter: u8,
    /// Whether an option has named the delimiter, or a text has shown it.
    knows_delimiter: bool,
    pub(super) is_inferred: bool,
    quote: Option<u8>,
    escape: Option<u8>,
    allow_comments: bool,
    pub(super) ignore_parse_errors: bool,
    trim_spaces: bool,
    /// Whether fields past the last column are dropped, whatever they hold.
    ignore_extra_fields: bool,
    allow_trailing_comma: bool,
    /// Whether `ignore_parse_errors` skips a short record, rather than fill it with NULL.
    fail_on_missing_columns: bool,
    empty_string_as_null: bool,
    null_literal: Option<String>,
    style: Style,
    /// What separates the elements of an ARRAY or the fields of a ROW.
    element_delimiter: String,
}

impl Default for CsvFormat {
    fn default() -> Self {
        Self {
            delimiter: b',',
            knows_delimiter: false,
            is_inferred: false,
            quote: Some(b'"'),
            escape: None,
            allow_comments: false,
            ignore_parse_errors: false,
            trim_spaces: false,
            ignore_extra_fields: false,
            allow_trailing_comma: true,
            fail_on_missing_columns: false,
            empty_string_as_null: false,
            null_literal: None,
            style: Style::FILE,
            element_delimiter: ";".to_owned(),
        }
    }
}

impl CsvFormat {
    pub(super) fn from_options(options: &mut Options) -> Result<Self> {
        let default = Self::default();
        let mut character = |key| options.take_parsed(key, "one ASCII character", ascii_character);
        let named = character("csv.field-delimiter")?;
        let delimiter = named.unwrap_or(default.delimiter);
        let quote = character("csv.quote-character")?;
        let escape = character("csv.escape-character")?;

        let mut flag = |key| options.take_bool(key).map(Option::unwrap_or_default);
        let allow_comments = flag("csv.allow-comments")?;
        let ignore_parse_errors = flag("csv.ignore-parse-errors")?;
        let trim_spaces = flag("csv.trim-spaces")?;
        let ignore_extra_fields = flag("csv.ignore-trailing-unmappable")?;
        let fail_on_missing_columns = flag("csv.fail-on-missing-columns")?;
        let empty_string_as_null = flag("csv.empty-string-as-null")?;
        let scientific = flag("csv.write-bigdecimal-in-scientific-notation")?;
        let quote = match (flag("csv.disable-quote-character")?, quote) {
            (false, _) => quote.or(default.quote),
            (true, None) => None,
            (true, Some(_)) => {
                let both = "'csv.quote-character' cannot be set when quotes are disabled";
                return Err(Error::script(both).at(options.span("csv.quote-character")));
            }
        };
        if [quote, escape].contains(&Some(delimiter)) {
            let clash = "'csv.field-delimiter' must differ from the quote and escape characters";
            return Err(Error::script(clash).at(options.span("csv.field-delimiter")));
        }
        let element_delimiter = options
            .take_parsed("csv.array-element-delimiter", "at least one character", |text| {
                (!text.is_empty()).then(|| text.to_owned())
            })?
            .unwrap_or(default.element_delimiter);
        Ok(Self {
            delimiter,
            knows_delimiter: named.is_some(),
            is_inferred: false,
            quote,
            // A quote that escapes itself is what CSV has anyway.
            escape: escape.filter(|_| escape != quote),
            allow_comments,
            ignore_parse_errors,
            trim_spaces,
            ignore_extra_fields,
            allow_trailing_comma: options.take_bool("csv.allow-trailing-comma")?.unwrap_or(true),
            fail_on_missing_columns,
            empty_string_as_null,
            null_literal: options.take("csv.null-literal"),
            style: Style { scientific, ..Style::FILE },
            element_delimiter,
        })
    }
}

/// A character as itself, or as `\t` or `\u0001`.
fn ascii_character(text: &str) -> Option<u8> {
    let byte = match text.as_bytes() {
        [byte] => *byte,
        br"\t" => b'\t',
        br"\\" => b'\\',
        _ => u8::from_str_radix(text.strip_prefix(r"\u")?, 16).ok()?,
    };
    (byte.is_ascii() && !matches!(byte, b'\r' | b'\n')).then_some(byte)
}

/// Refuses what Flink's CSV cannot hold: a MAP, or a nested value within another.
pub(super) fn check(columns: &Fields) -> Result<()> {
    let fits = |of: &DataType| match of {
        DataType::List(element) => !element.data_type().is_nested(),
        DataType::Struct(fields) => fields.iter().all(|field| !field.data_type().is_nested()),
        _ => !of.is_nested(),
    };
    let Some(column) = columns.iter().find(|column| !fits(column.data_type())) else {
        return Ok(());
    };
    let (name, of) = (column.name(), type_name(column.data_type()));
    Err(Error::unsupported(format!("CSV cannot hold the column `{name}` of type {of}"))
        .with_help("use 'json' or 'parquet' for maps and for values nested twice"))
}
