//! MySQL's JSON, which is text in a query and binary in the binlog. Both end as the same text.

use std::sync::LazyLock;

use mysql_common::binlog::jsonb::{
    Array, ComplexValue, JsonDom, JsonNumber, JsonScalar, Object, StorageFormat, Value,
};
use regex::{Captures, Regex};

/// A string, a number with a fraction or an exponent, or a space.
static PART: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|[0-9]+[.eE][-+.eE0-9]*|\s"#).expect("the pattern is valid")
});

/// A value from the binlog, with its members in the server's order. `None` if it is malformed.
pub(super) fn text(value: Value) -> Option<String> {
    match value {
        Value::SmallArray(items) => array(&items),
        Value::LargeArray(items) => array(&items),
        Value::SmallObject(members) => object(&members),
        Value::LargeObject(members) => object(&members),
        Value::F64(number) => Some(format!("{number:?}")),
        scalar => Some(match scalar.parse().ok()? {
            JsonDom::Scalar(JsonScalar::Number(JsonNumber::Decimal(number))) => number.to_string(),
            other => serde_json::Value::from(other).to_string(),
        }),
    }
}

fn array<T: StorageFormat>(items: &ComplexValue<T, Array>) -> Option<String> {
    let items = items.iter().map(|item| text(item.ok()?));
    Some(format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(",")))
}

fn object<T: StorageFormat>(members: &ComplexValue<T, Object>) -> Option<String> {
    let members = members.iter().map(|member| {
        let (key, value) = member.ok()?;
        Some(format!("{}:{}", serde_json::Value::from(key.value()), text(value)?))
    });
    Some(format!("{{{}}}", members.collect::<Option<Vec<_>>>()?.join(",")))
}

/// `json` with no spaces, and with one spelling for each string and each double.
pub(super) fn compact(json: &str) -> String {
    let respell = |part: &Captures| match &part[0] {
        text if text.starts_with('"') => {
            match text.contains('\\').then(|| serde_json::from_str::<String>(text)) {
                Some(Ok(string)) => serde_json::Value::from(string).to_string(),
                _ => text.to_owned(),
            }
        }
        digits => match digits.parse::<f64>() {
            // A decimal keeps its digits, unless they are just those of a double.
            Ok(number)
                if digits.contains(['e', 'E'])
                    || digits.trim_end_matches(".0") == number.to_string() =>
            {
                format!("{number:?}")
            }
            _ => digits.trim().to_owned(),
        },
    };
    PART.replace_all(json, respell).into_owned()
}
