//! `$snapshots`, and the system tables of what refers to them: `$tags`, `$branches`, `$consumers`.

use async_trait::async_trait;
use paimon::spec::Snapshot;
use paimon::table::BranchManager;

use super::java_text;
use super::listing::{SystemColumns, SystemRow};
use crate::connector::paimon::handle::Handle;
use crate::error::Result;

pub(super) struct SnapshotRow(Snapshot);

#[async_trait]
impl SystemRow for SnapshotRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        Ok(handle.table.snapshot_manager().list_all().await?.into_iter().map(Self).collect())
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.bigint("snapshot_id", |row| row.0.id());
        columns.bigint("schema_id", |row| row.0.schema_id());
        columns.string("commit_user", |row| row.0.commit_user().to_owned());
        columns.bigint("commit_identifier", |row| row.0.commit_identifier());
        columns.string("commit_kind", |row| row.0.commit_kind().to_string());
        columns.timestamp("commit_time", |row| row.0.time_millis() as i64);
        columns.string("base_manifest_list", |row| row.0.base_manifest_list().to_owned());
        columns.string("delta_manifest_list", |row| row.0.delta_manifest_list().to_owned());
        columns.string("changelog_manifest_list", |row| {
            row.0.changelog_manifest_list().map(str::to_owned)
        });
        columns.bigint("total_record_count", |row| row.0.total_record_count());
        columns.bigint("delta_record_count", |row| row.0.delta_record_count());
        columns.bigint("changelog_record_count", |row| row.0.changelog_record_count());
        columns.bigint("watermark", |row| row.0.watermark());
        columns.bigint("next_row_id", |row| row.0.next_row_id());
    }
}

pub(super) struct TagRow {
    name: String,
    snapshot: Snapshot,
    created_ms: Option<i64>,
    retained_seconds: Option<f64>,
}

#[async_trait]
impl SystemRow for TagRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let tags = handle.table.tag_manager().list_all_with_metadata().await?;
        let row = |(name, snapshot, created_ms, retained_seconds)| Self {
            name,
            snapshot,
            created_ms,
            retained_seconds,
        };
        Ok(tags.into_iter().map(row).collect())
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("tag_name", |row| row.name.clone());
        columns.bigint("snapshot_id", |row| row.snapshot.id());
        columns.bigint("schema_id", |row| row.snapshot.schema_id());
        columns.timestamp("commit_time", |row| row.snapshot.time_millis() as i64);
        columns.bigint("record_count", |row| row.snapshot.total_record_count());
        columns.timestamp("create_time", |row| row.created_ms);
        columns.string("time_retained", |row| row.retained_seconds.map(java_text::duration));
    }
}

pub(super) struct BranchRow {
    name: String,
    /// When the branch's folder last changed, or zero if the store does not say.
    created_ms: i64,
}

#[async_trait]
impl SystemRow for BranchRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let files = handle.table.file_io();
        let branches = BranchManager::new(files.clone(), handle.table.location().to_owned());
        let mut rows = Vec::new();
        for name in branches.list_all().await? {
            let changed = files.get_status(&branches.branch_path(&name)).await?.last_modified;
            rows.push(Self { name, created_ms: changed.map_or(0, |it| it.timestamp_millis()) });
        }
        Ok(rows)
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("branch_name", |row| row.name.clone());
        columns.timestamp("create_time", |row| row.created_ms);
    }
}

pub(super) struct ConsumerRow {
    id: String,
    next_snapshot: i64,
}

#[async_trait]
impl SystemRow for ConsumerRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let consumers = handle.table.consumer_manager().list_all().await?;
        Ok(consumers.into_iter().map(|(id, next_snapshot)| Self { id, next_snapshot }).collect())
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("consumer_id", |row| row.id.clone());
        columns.bigint("next_snapshot_id", |row| row.next_snapshot);
    }
}
