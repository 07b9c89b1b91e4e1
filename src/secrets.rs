//! Keeping passwords out of what Windrow says.

use std::sync::LazyLock;

use regex::Regex;

/// What stands for a secret in a listing.
const HIDDEN: &str = "******";

/// What the key of a secret option or setting contains.
const WORDS: &str = r"password|secret|token|jaas\.config|keystore\.key|key\.pem|access[.-]key";

/// The password in a URL.
const IN_URL: &str = r"[?&]password=([^&'\s]+)|://[^/:@'\s]*:([^/'\s]+)@";

/// Whether `key` is that of a secret, or `value` holds one.
pub(crate) fn is_secret(key: &str, value: &str) -> bool {
    static KEY: LazyLock<Regex> = LazyLock::new(|| pattern(WORDS));
    static URL: LazyLock<Regex> = LazyLock::new(|| pattern(IN_URL));
    KEY.is_match(key) || URL.is_match(value)
}

/// `value`, unless it is a secret.
pub(crate) fn shown<'a>(key: &str, value: &'a str) -> &'a str {
    if is_secret(key, value) { HIDDEN } else { value }
}

/// A script with a star for each character of its secrets. Lines, columns and quotes stay as they
/// are. It goes by the text alone, since a script that does not parse must be quoted too.
pub(crate) fn mask(script: &str) -> String {
    static PLACES: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        let key = format!(r"[\w.-]*(?:{WORDS})[\w.-]*");
        let quoted = r#"'(?:[^']|'')*'?|"(?:[^"\\]|\\.)*"?"#;
        [
            format!(
                r#"['"`]{key}(?:(?:['"`]?\s*[=:]|['"`])\s*({quoted})|['"`]?\s*=\s*([^\s,;)]+))"#
            ),
            format!(r"\bSET\s+{key}\s*=\s*(?:({quoted})|([^;\n]+))"),
            // In a JAAS entry whose own quotes have ended the string around it.
            format!(r"password\s*=\s*({quoted})"),
            IN_URL.to_owned(),
        ]
        .map(|place| pattern(&place))
    });
    let mut is_secret = vec![false; script.len()];
    for found in PLACES.iter().flat_map(|place| place.captures_iter(script)) {
        found.iter().skip(1).flatten().for_each(|value| is_secret[value.range()].fill(true));
    }
    let hide =
        |(at, c): (usize, char)| if is_secret[at] && !"'\"\r\n".contains(c) { '*' } else { c };
    script.char_indices().map(hide).collect()
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?i){text}")).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_a_secret_however_it_is_written() {
        for script in [
            "WITH ('properties.ssl.key.password' = 'hunter2', 'topic' = 'orders')",
            "WITH ('properties.ssl.key.password' 'hunter2', 'topic' = 'orders')",
            "WITH ('properties.ssl.key.password' = hunter2, 'topic' = 'orders')",
            "WITH (\"password\" = \"hunter2\", 'topic' = 'orders')",
            "'orders', 'properties.sasl.jaas.config' =\n 'M required\n password=\"it''s hunter2\";'",
            "'orders', 'properties.sasl.jaas.config' = 'M required user='a' password='hunter2';'",
            "WITH ('url' = 'jdbc:mysql://db/shop?password=hunter2&useSSL=false', 'a' = 'orders')",
            "WITH ('url' = 'jdbc:mysql://me:hunter2@db/orders')",
            "SET s3.secret-key = hunter2/é; SELECT * FROM orders",
            "SELECT * FROM orders; SET 's3.secret-key' = 'hunter2",
        ] {
            let masked = mask(script);
            assert!(!masked.contains("hunter2") && masked.contains("orders"), "{masked}");
            assert_eq!(masked.chars().count(), script.chars().count());
        }
    }

    #[test]
    fn leaves_columns_alone() {
        let script = "SELECT password, token, `secret` FROM t WHERE kind IN ('token', 'other')";
        assert_eq!(mask(script), script);
    }
}
