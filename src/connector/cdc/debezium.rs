//! The `'debezium.…'` options, which Flink hands to the library that reads the log for it.

use super::startup::{self, Startup};
use crate::connector::jdbc::address::{Address, Flavor, Tls};
use crate::error::{Error, Result};
use crate::options::{Options, nearest};

const PREFIX: &str = "debezium.";

/// The beginnings of the properties that would change rows, or who can read them on their way.
const REFUSED: &str = "\
    column. converters database.blacklist database.exclude.list database.include.list \
    database.initial.statements database.ssl database.whitelist gtid.source. hstore.handling.mode \
    interval.handling.mode message.key.columns plugin.name schema.blacklist schema.exclude.list \
    schema.include.list schema.whitelist signal. slot.stream.params \
    snapshot.include.collection.list snapshot.select.statement.overrides table.blacklist \
    table.exclude.list table.include.list table.whitelist time.precision.mode transforms";

/// The beginnings of those that only tune Debezium, or say how it carries a value to Flink.
const TUNING: &str = "\
    bigint.unsigned.handling.mode connect. database.allowPublicKeyRetrieval \
    database.characterEncoding database.connectionTimeZone database.history database.server. \
    database.serverTimezone database.tcpKeepAlive decimal.handling.mode \
    event.deserialization.failure.handling.mode event.processing.failure.handling.mode heartbeat. \
    include.schema.changes include.unknown.datatypes inconsistent.schema.handling.mode max. \
    min.row.count.to.stream.result offset. poll.interval.ms schema.history schema.refresh.mode \
    slot.max.retries slot.retry.delay.ms snapshot.delay.ms snapshot.fetch.size snapshot.lock \
    snapshot.max.threads status.update.interval.ms tombstones.on.delete";

/// How bytes are shown in a STRING.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum BytesAsText {
    Utf8,
    Base64,
    Hex,
}

/// The changes in the log that are left out.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Skipped {
    pub(super) inserts: bool,
    pub(super) updates: bool,
    pub(super) deletes: bool,
    pub(super) truncates: bool,
}

/// What is done if PostgreSQL's publication is missing, or lacks a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Autocreate {
    AllTables,
    Filtered,
    Disabled,
}

#[derive(Debug, Clone)]
pub(super) struct Publication {
    pub(super) name: Option<String>,
    pub(super) autocreate: Autocreate,
}

pub(super) fn take_bytes_as_text(options: &mut Options) -> Result<BytesAsText> {
    use BytesAsText::*;
    let modes = [("bytes", Utf8), ("none", Utf8), ("base64", Base64), ("hex", Hex)];
    Ok(options.take_choice("debezium.binary.handling.mode", &modes)?.unwrap_or(Utf8))
}

pub(super) fn take_skipped(options: &mut Options) -> Result<Skipped> {
    let parse = |list: &str| {
        let mut skipped = Skipped::default();
        for operation in list.split(',').map(str::trim) {
            match operation {
                "c" => skipped.inserts = true,
                "u" => skipped.updates = true,
                "d" => skipped.deletes = true,
                "t" => skipped.truncates = true,
                "none" | "" => {}
                _ => return None,
            }
        }
        Some(skipped)
    };
    let expected = "a list of 'c', 'u', 'd' and 't'";
    Ok(options.take_parsed("debezium.skipped.operations", expected, parse)?.unwrap_or_default())
}

pub(super) fn take_publication(options: &mut Options) -> Result<Publication> {
    use Autocreate::*;
    let modes = [("all_tables", AllTables), ("filtered", Filtered), ("disabled", Disabled)];
    let autocreate = options.take_choice("debezium.publication.autocreate.mode", &modes)?;
    let name = options.take("debezium.publication.name");
    Ok(Publication { name, autocreate: autocreate.unwrap_or(Filtered) })
}

/// The start that `'scan.startup.mode'` has `given`, or else that of `'debezium.snapshot.mode'`.
pub(super) fn take_startup(
    options: &mut Options,
    flavor: Flavor,
    given: Option<Startup>,
) -> Result<Startup> {
    const KEY: &str = "debezium.snapshot.mode";
    let mode = options.take(KEY).map(|it| it.to_lowercase());
    match (given, mode.as_deref(), flavor) {
        (Some(given), ..) => Ok(given),
        (None, None | Some("initial" | "exported"), _) => Ok(Startup::Initial),
        (None, Some("initial_only"), Flavor::Postgres) => Ok(Startup::Snapshot),
        (None, Some("never"), Flavor::Postgres) => Ok(Startup::Committed { may_create: true }),
        (None, Some(other), _) => {
            Err(Error::unsupported(format!("'{KEY}' = '{other}' is not supported"))
                .at(options.span(KEY))
                .with_help(format!("choose the start with '{}'", startup::MODE)))
        }
    }
}

/// Takes the options of TLS. They can only ask for more than `address` has.
pub(super) fn take_tls(options: &mut Options, address: &mut Address) -> Result<()> {
    const MODES: [(&str, Tls); 11] = [
        ("disable", Tls::Off),
        ("disabled", Tls::Off),
        ("allow", Tls::IfOffered),
        ("prefer", Tls::IfOffered),
        ("preferred", Tls::IfOffered),
        ("require", Tls::Required),
        ("required", Tls::Required),
        ("verify-ca", Tls::CheckIssuer),
        ("verify_ca", Tls::CheckIssuer),
        ("verify-full", Tls::CheckHost),
        ("verify_identity", Tls::CheckHost),
    ];
    let key = match address.flavor {
        Flavor::MySql => "debezium.database.ssl.mode",
        Flavor::Postgres => "debezium.database.sslmode",
    };
    if let Some(mode) = options.take_choice(key, &MODES)? {
        address.tls = if address.tls == Tls::IfOffered { mode } else { address.tls.max(mode) };
    }
    if let Some(path) =
        options.take("debezium.database.sslrootcert").filter(|_| address.tls != Tls::Off)
    {
        (address.issuers, address.tls) = (Some(path.into()), address.tls.max(Tls::CheckIssuer));
    }
    Ok(())
}

/// Takes all that are left. Adds those that only tune Debezium to `tuning`, and gives a warning for
/// each that Debezium would not know.
pub(super) fn take_rest(options: &mut Options, tuning: &mut Vec<String>) -> Result<Vec<String>> {
    const DROP_SLOT: &str = "debezium.slot.drop.on.stop";
    if options.take_bool(DROP_SLOT)? == Some(true) {
        return Err(Error::unsupported(format!("'{DROP_SLOT}' is not supported"))
            .at(options.span(DROP_SLOT))
            .with_help(
                "a job needs its slot to resume, and a query with no checkpoints leaves none",
            ));
    }
    let keys = options.iter().map(|(key, _)| key.to_owned()).filter(|it| it.starts_with(PREFIX));
    let mut warnings = Vec::new();
    for key in keys.collect::<Vec<_>>() {
        let property = &key[PREFIX.len()..];
        let is_in = |list: &str| list.split(' ').any(|start| property.starts_with(start));
        if is_in(REFUSED) {
            return Err(
                Error::unsupported(format!("'{key}' is not supported")).at(options.span(&key))
            );
        }
        options.take(&key);
        if is_in(TUNING) {
            tuning.push(key);
            continue;
        }
        let honoured = ["snapshot.mode", "skipped.operations", "publication.name", "slot.name"];
        let near = nearest(property, TUNING.split(' ').chain(honoured));
        let near = near.map(|it| format!("; did you mean '{PREFIX}{it}'?")).unwrap_or_default();
        warnings.push(format!("'{key}' is unknown, and has no effect{near}"));
    }
    Ok(warnings)
}
