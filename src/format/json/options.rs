//! The options of the JSON format.

use crate::error::{Error, Result};
use crate::format::text::Style;
use crate::options::Options;

/// Flink's `json.*` options.
#[derive(Debug, Clone)]
pub(crate) struct JsonFormat {
    pub(super) fail_on_missing_field: bool,
    pub(in crate::format) ignore_parse_errors: bool,
    pub(in crate::format) is_inferred: bool,
    pub(super) omit_null_fields: bool,
    pub(super) style: Style,
    /// The style of a message's key and of a CDC message, in which decimals are as Flink writes them by default.
    pub(super) flink_style: Style,
}

impl JsonFormat {
    pub(in crate::format) fn from_options(options: &mut Options) -> Result<Self> {
        let fail_on_missing_field = options.take_bool("json.fail-on-missing-field")? == Some(true);
        // This chooses between two parsers that give the same rows.
        options.take_bool("json.decode.json-parser.enabled")?;
        let format = Self::for_name("json", options)?;
        if fail_on_missing_field && format.ignore_parse_errors {
            let both =
                "'json.fail-on-missing-field' and 'json.ignore-parse-errors' cannot both be true";
            return Err(Error::script(both).at(options.span("json.fail-on-missing-field")));
        }
        Ok(Self { fail_on_missing_field, ..format })
    }

    /// Takes the options that all formats of JSON have. They begin with the format's `name`.
    pub(super) fn for_name(name: &str, options: &mut Options) -> Result<Self> {
        let key = |key: &str| format!("{name}.{key}");
        let ignore_parse_errors = options.take_bool(&key("ignore-parse-errors"))? == Some(true);
        let omit_null_fields = options.take_bool(&key("encode.ignore-null-fields"))? == Some(true);
        let is_plain = options.take_bool(&key("encode.decimal-as-plain-number"))?;
        // No map has a NULL key here, so these never apply.
        options.take_parsed(&key("map-null-key.mode"), "'FAIL', 'DROP' or 'LITERAL'", |mode| {
            ["FAIL", "DROP", "LITERAL"].contains(&mode.to_uppercase().as_str()).then_some(())
        })?;
        options.take(&key("map-null-key.literal"));

        let standard = key("timestamp-format.standard");
        let time_separator = options.take_parsed(&standard, "'SQL' or 'ISO-8601'", |name| {
            [("SQL", ' '), ("ISO-8601", 'T')].iter().find(|of| of.0 == name).map(|of| of.1)
        })?;
        let (time_separator, scientific) = (time_separator.unwrap_or(' '), is_plain == Some(false));
        let style = Style { time_separator, scientific, ..Style::FILE };
        let flink_style = Style { scientific: is_plain != Some(true), ..style };
        Ok(Self {
            fail_on_missing_field: false,
            ignore_parse_errors,
            is_inferred: false,
            omit_null_fields,
            style,
            flink_style,
        })
    }
}
