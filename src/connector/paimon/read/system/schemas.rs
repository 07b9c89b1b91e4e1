//! `$schemas` and `$options`. Another engine may have stored secrets among a table's options, so
//! both show only the values that are known to be harmless.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use paimon::spec::TableSchema;
use serde_json::json;

use super::listing::{SystemColumns, SystemRow};
use crate::connector::paimon::handle::Handle;
use crate::error::{Error, Result};
use crate::secrets;

fn masked_options(schema: &TableSchema) -> BTreeMap<String, String> {
    let options = schema.options().iter();
    options.map(|(key, value)| (key.clone(), secrets::shown(key, value).into_owned())).collect()
}

pub(super) struct SchemaRow {
    schema: Arc<TableSchema>,
    fields_json: String,
}

#[async_trait]
impl SystemRow for SchemaRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let row = |schema: Arc<TableSchema>| {
            let fields_json = serde_json::to_string(schema.fields()).map_err(Error::internal)?;
            Ok(Self { schema, fields_json })
        };
        handle.table.schema_manager().list_all().await?.into_iter().map(row).collect()
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.bigint("schema_id", |row| row.schema.id());
        columns.string("fields", |row| row.fields_json.clone());
        columns.string("partition_keys", |row| json!(row.schema.partition_keys()).to_string());
        columns.string("primary_keys", |row| json!(row.schema.primary_keys()).to_string());
        columns.string("options", |row| json!(masked_options(&row.schema)).to_string());
        columns.string("comment", |row| row.schema.comment().map(str::to_owned));
        columns.timestamp("update_time", |row| row.schema.time_millis());
    }
}

pub(super) struct OptionRow {
    key: String,
    value: String,
}

#[async_trait]
impl SystemRow for OptionRow {
    async fn list(handle: &Handle) -> Result<Vec<Self>> {
        let options = masked_options(handle.schema());
        Ok(options.into_iter().map(|(key, value)| Self { key, value }).collect())
    }

    fn columns(columns: &mut SystemColumns<Self>) {
        columns.string("key", |row| row.key.clone());
        columns.string("value", |row| row.value.clone());
    }
}
