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
    /// The style of a message's key, in which decimals are as Flink writes them by default.
    pub(super) key_style: Style,
}

impl JsonFormat {
    pub(in crate::format) fn from_options(options: &mut Options) -> Result<Self> {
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
}
