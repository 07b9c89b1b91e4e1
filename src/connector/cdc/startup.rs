//! Where a new job starts: `'scan.startup.mode'`.

use crate::connector::jdbc::address::Flavor;
use crate::error::{Error, Result};
use crate::options::Options;

pub(super) const MODE: &str = "scan.startup.mode";
const FILE: &str = "scan.startup.specific-offset.file";
const POSITION: &str = "scan.startup.specific-offset.pos";
pub(super) const GTID_SET: &str = "scan.startup.specific-offset.gtid-set";
const TIMESTAMP: &str = "scan.startup.timestamp-millis";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Startup {
    /// The snapshot, and then the log.
    Initial,
    /// The snapshot alone.
    Snapshot,
    Earliest,
    Latest,
    /// Where PostgreSQL's slot is. If it is missing, one is made only if `may_create`.
    Committed {
        may_create: bool,
    },
    BinlogPosition {
        file: String,
        position: u32,
    },
    /// After the transactions of a GTID set.
    Gtids(String),
    Timestamp {
        time_ms: i64,
    },
}

impl Startup {
    /// `None` if the table has no `'scan.startup.mode'`.
    pub(super) fn take(options: &mut Options, flavor: Flavor) -> Result<Option<Self>> {
        let mut modes = vec![
            ("initial", Self::Initial),
            ("snapshot", Self::Snapshot),
            ("latest-offset", Self::Latest),
        ];
        if flavor == Flavor::Postgres {
            modes.push(("committed-offset", Self::Committed { may_create: false }));
            return options.take_choice(MODE, &modes);
        }
        modes.extend([
            ("earliest-offset", Self::Earliest),
            ("specific-offset", Self::Gtids(String::new())),
            ("timestamp", Self::Timestamp { time_ms: 0 }),
        ]);
        let mode = options.take_choice(MODE, &modes)?;
        let time_ms = options.take_number(TIMESTAMP, "milliseconds since 1970")?;
        let (file, gtids) = (options.take(FILE), options.take(GTID_SET));
        let position = options.take_number(POSITION, "a position in a binlog file")?;
        for key in
            ["skip-events", "skip-rows"].map(|it| format!("scan.startup.specific-offset.{it}"))
        {
            if options.take_number::<u64>(&key, "a number from 0 up")? > Some(0) {
                return Err(Error::unsupported(format!("'{key}' is not supported"))
                    .at(options.span(&key))
                    .with_help("start between two transactions"));
            }
        }
        Ok(Some(match (mode, gtids, file.zip(position)) {
            (None, ..) => return Ok(None),
            (Some(Self::Timestamp { .. }), ..) => {
                Self::Timestamp { time_ms: time_ms.ok_or_else(|| options.missing(TIMESTAMP))? }
            }
            (Some(Self::Gtids(_)), Some(gtids), _) => Self::Gtids(gtids),
            (Some(Self::Gtids(_)), None, Some((file, position))) => {
                Self::BinlogPosition { file, position }
            }
            (Some(Self::Gtids(_)), None, None) => {
                return Err(Error::script("'specific-offset' needs an offset")
                    .at(options.span(MODE))
                    .with_help(format!("give '{FILE}' and '{POSITION}', or '{GTID_SET}'")));
            }
            (Some(other), ..) => other,
        }))
    }

    pub(super) fn has_snapshot(&self) -> bool {
        matches!(self, Self::Initial | Self::Snapshot)
    }

    pub(super) fn has_log(&self) -> bool {
        *self != Self::Snapshot
    }
}
