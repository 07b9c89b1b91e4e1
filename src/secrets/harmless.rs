//! The values that are known to be harmless.
//!
//! The last words of a key say what its value is: `scan.startup.mode` is a mode, and
//! `sink.buffer-flush.interval` an interval. So the lists have endings, and hold for any connector.
//! A word that can end the key of a secret, such as `key`, `id` or `config`, is never listed alone.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern::pattern;

/// The endings of keys whose values are numbers, durations or sizes.
const QUANTITIES: &str = "\
    after-access after-write allow-lateness attempts bound bucket buckets bytes commits \
    connecttimeout cost count defaultfetchsize defaultrowfetchsize delay drift duration end \
    factor fpp hour interval length level levels limit max max-past maxreconnects memory millis \
    min ms num number-of-rows numberoftaskslots parallelism parallelism-default partitions pause \
    per-second percent period preparethreshold prepstmtcachesize prepstmtcachesqllimit rate \
    ratio records retained retention retries rows size snapshot snapshot-id sockettimeout start \
    thread-number threshold time timeout timestamp trigger ttl wait watermark";

/// The endings of keys whose values are one of a few words, or say how text is laid out.
const CHOICES: &str = "\
    acks action algorithm backend behaviour cache character characterencoding \
    charactersetresults charset codec compression connectiontimezone connector creation \
    delimiter deserializer dialect driver enabled endianness enforcer engine format formatter \
    function guarantee handling-policy include kind literal materialize mechanism metastore mode \
    offset-reset order partitioner producer protocol region retry-predicate semantic serializer \
    servertimezone sslmode standard strategy stringtype target type unit version \
    zerodatetimebehavior zone";

/// The endings of keys whose values name tables, columns, topics and jobs.
const NAMES: &str = "\
    alignment-group applicationname branch bucket-key client-id column columns consumer-id \
    currentschema database database-name default-name field fields file-name group-id \
    incremental-between offsets partition pattern pipeline-name plugin-name prefix primary-key \
    print-identifier publication-name schema-name sequence-group server-id slot-name table \
    table-name tag-name topic user username";

/// The endings of keys whose values are local paths or URLs.
const PATHS: &str = "dir directory dirs location path serversslcert sslrootcert warehouse";

/// The endings of keys whose values are hosts or URLs.
const ADDRESSES: &str = "endpoint host hostname hosts port servers uri url";

/// Windrow's own options, and the columns that Flink keeps among the options of a Paimon table.
const OWN_KEYS: &str = r"^(windrow-|schema-([0-9]+|watermark)-)";

/// An ending of this length is recognized with one wrong letter, so that an error shows its line.
const MISSPELLABLE_BYTES: usize = 8;

/// How many bytes at the start of `value` are known to be harmless.
pub(super) fn harmless_bytes(key: &str, value: &str) -> usize {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [r"(?i)^(true|false|[0-9]{1,4} ?(ms|s|min|h|d|[kmg]b))$", OWN_KEYS].map(pattern)
    });
    let ([evident, own], key) = (&*PATTERNS, key.to_lowercase().replace(['.', '_'], "-"));
    let has = |endings: &str| endings.split(' ').any(|ending| ends_with(&key, ending));
    // The path of an S3 endpoint is that of a gateway, and a cluster's tasks need it.
    if evident.is_match(value) || (key == "s3-endpoint" && !value.contains(['@', '?', '#'])) {
        value.len()
    } else if has(ADDRESSES) {
        address_bytes(value)
    } else if !own.is_match(&key) && ![QUANTITIES, CHOICES, NAMES, PATHS].into_iter().any(has) {
        0
    } else if value.contains("://") || value.starts_with("jdbc:") {
        address_bytes(value)
    } else {
        value.len()
    }
}

fn ends_with(key: &str, ending: &str) -> bool {
    let words = ending.split('-').count();
    let last = key.rmatch_indices('-').nth(words - 1).map_or(key, |(at, _)| &key[at + 1..]);
    last == ending
        || (ending.len() >= MISSPELLABLE_BYTES
            && last.len().abs_diff(ending.len()) <= 1
            && strsim::osa_distance(last, ending) == 1)
}

/// As [`harmless_bytes`], for a URL or a list of hosts.
pub(super) fn address_bytes(address: &str) -> usize {
    static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
        let host = r"(?:\w+://)?(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::[0-9]{1,5}\b)?";
        [
            // Files have no parameters, so only a user before the bucket could be a secret.
            r"^(?:file:|s3[anp]?://[\w.-]+(?:/|$))",
            r"^(?:jdbc:)?(?:[\w+]+://)?",
            &format!(r"^{host}(?:, ?{host})*/?"),
            r"^[\w$%./-]*",
            r"^[?&](\w+)=([\w%+./:-]*)",
        ]
        .map(pattern)
    });
    let [files, scheme, hosts, path, parameter] = &*PATTERNS;
    if files.is_match(address) {
        return address.len();
    }
    let past = |part: &Regex, at: usize| at + part.find(&address[at..]).map_or(0, |it| it.end());
    let mut at = past(scheme, 0);
    // A password before an `@` may have any character, so nothing tells where the host begins.
    if address.contains('@') {
        return at;
    }
    at = past(hosts, at);
    // The path of a web hook is its secret.
    if address[..at].ends_with('/') && !address.starts_with("http") {
        at = past(path, at);
    }
    while let Some(found) = parameter.captures(&address[at..])
        && !found[2].contains("://")
        && harmless_bytes(&found[1], &found[2]) == found[2].len()
    {
        at += found[0].len();
    }
    if matches!(&address[at..], "?" | "&") { address.len() } else { at }
}
