//! System tables, such as `t$snapshots`. Their columns and their texts are those of Java Paimon.

mod files;
mod history;
mod java_text;
mod listing;
mod manifests;
mod schemas;

use std::sync::Arc;

use datafusion::catalog::TableProvider;

use self::files::{BucketRow, FileRow, PartitionRow};
use self::history::{BranchRow, ConsumerRow, SnapshotRow, TagRow};
use self::listing::listing;
use self::manifests::{IndexRow, ManifestRow};
use self::schemas::{OptionRow, SchemaRow};
use super::exec::unreadable;
use super::snapshot::audit_log;
use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::{options, support};
use crate::error::{Error, Result};
use crate::options::{Options, nearest};

/// Opens a system table, given what messages call it.
type Opener = fn(&Handle, String) -> Result<Arc<dyn TableProvider>>;

const SYSTEM_TABLES: [(&str, Opener); 12] = [
    ("audit_log", |handle, name| audit_log(&handle.table, name)),
    ("branches", listing::<BranchRow>),
    ("buckets", listing::<BucketRow>),
    ("consumers", listing::<ConsumerRow>),
    ("files", listing::<FileRow>),
    ("manifests", listing::<ManifestRow>),
    ("options", listing::<OptionRow>),
    ("partitions", listing::<PartitionRow>),
    ("schemas", listing::<SchemaRow>),
    ("snapshots", listing::<SnapshotRow>),
    ("table_indexes", listing::<IndexRow>),
    ("tags", listing::<TagRow>),
];

/// The system table whose name has `system` after the `$`.
pub(crate) fn system_table(
    handle: &Handle,
    system: &str,
    options: Options,
) -> Result<Arc<dyn TableProvider>> {
    let (database, base) = (handle.name().database(), handle.name().object());
    let name = format!("{database}.{base}${system}");
    let Some((_, open)) = SYSTEM_TABLES.iter().find(|it| it.0.eq_ignore_ascii_case(system)) else {
        let names = SYSTEM_TABLES.map(|(name, _)| name);
        let help = match nearest(system, names) {
            Some(known) => format!("did you mean `{base}${known}`?"),
            None => format!("the system tables are ${}", names.join(", $")),
        };
        return Err(Error::script(format!("there is no system table `{name}`")).with_help(help));
    };
    options.finish("system tables")?;
    // Keys and statistics show values of rows that a user may not be allowed to see.
    if options::is_on(handle.schema(), "query-auth.enabled") {
        support::check_readable(handle.schema()).map_err(|error| unreadable(&name, error))?;
    }
    open(handle, name)
}
