//! JSON: an object for each row, usually on a line of its own.

mod read;
mod repair;
mod scan;
mod selected;
mod values;
mod write;

use arrow::datatypes::Fields;

pub(crate) use self::read::JsonDecoder;
pub(super) use self::repair::{first_value, members, objects, text_of, without_half_pairs};
use self::selected::Selected;
pub(crate) use self::values::ValueSplitter;
pub(crate) use self::write::{records, write_lines};
use super::Decoder;
use super::text::Style;
use crate::error::{Error, Result};
use crate::options::Options;

/// Flink's `json.*` options.
#[derive(Debug, Clone)]
pub(crate) struct JsonFormat {
    fail_on_missing_field: bool,
    pub(super) ignore_parse_errors: bool,
    pub(super) is_inferred: bool,
    omit_null_fields: bool,
    style: Style,
    /// As `style`, with Flink's default for decimals.
    key_style: Style,
}

impl JsonFormat {
    pub(super) fn from_options(options: &mut Options) -> Result<Self> {
        let mut flag = |key| options.take_bool(key).map(Option::unwrap_or_default);
        let fail_on_missing_field = flag("json.fail-on-missing-field")?;
        let ignore_parse_errors = flag("json.ignore-parse-errors")?;
        let omit_null_fields = flag("json.encode.ignore-null-fields")?;
        // This chooses between two parsers that give the same rows.
        flag("json.decode.json-parser.enabled")?;
        let is_plain = options.take_bool("json.encode.decimal-as-plain-number")?;
        // No map has a NULL key here, so these never apply.
        options.take_parsed("json.map-null-key.mode", "'FAIL', 'DROP' or 'LITERAL'", |mode| {
            ["FAIL", "DROP", "LITERAL"].contains(&mode.to_uppercase().as_str()).then_some(())
        })?;
        options.take("json.map-null-key.literal");

        let standard = "json.timestamp-format.standard";
        let time_separator = options.take_parsed(standard, "'SQL' or 'ISO-8601'", |name| {
            [("SQL", ' '), ("ISO-8601", 'T')].iter().find(|of| of.0 == name).map(|of| of.1)
        })?;
        if fail_on_missing_field && ignore_parse_errors {
            let both =
                "'json.fail-on-missing-field' and 'json.ignore-parse-errors' cannot both be true";
            return Err(Error::script(both).at(options.span("json.fail-on-missing-field")));
        }
        let (time_separator, scientific) = (time_separator.unwrap_or(' '), is_plain == Some(false));
        let style = Style { time_separator, scientific, ..Style::FILE };
        let key_style = Style { scientific: is_plain != Some(true), ..style };
        Ok(Self {
            fail_on_missing_field,
            ignore_parse_errors,
            is_inferred: false,
            omit_null_fields,
            style,
            key_style,
        })
    }

    /// A decoder for a query that has `selected` in its select lists. `columns` are those of the table,
    /// those in its files, and those that are picked from each object by name.
    pub(crate) fn decoder(&self, selected: &[String], columns: [&Fields; 3]) -> Decoder {
        let mut decoder = JsonDecoder::new(self.clone(), columns[2].clone());
        decoder.selected = Selected::new(selected, columns).filter(|_| !self.ignore_parse_errors);
        Decoder::Json(decoder)
    }
}

/// The lines of a block that are not blank, each with its offset.
pub(crate) fn lines(block: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    memchr::memchr2_iter(b'\n', b'\r', block).chain([block.len()]).filter_map(move |end| {
        let start = std::mem::replace(&mut next, end + 1);
        Some((start, block[start..end].trim_ascii())).filter(|(_, line)| !line.is_empty())
    })
}
