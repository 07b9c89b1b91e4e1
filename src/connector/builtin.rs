//! The connectors that every session has.

use std::sync::Arc;

use async_trait::async_trait;
use windrow_udtf::Source;

use super::contract::{Connector, ConnectorContext};
use super::kafka::Flavor;
use super::sink::Sink;
use super::spec::TableSpec;
use super::{blackhole, cdc, datagen, filesystem, jdbc, kafka, print};
use crate::error::Result;
use crate::options::Options;

/// By the value of the option `'connector'`.
pub(super) fn connectors() -> [(&'static str, Arc<dyn Connector>); 9] {
    [
        ("blackhole", Arc::new(Blackhole)),
        ("datagen", Arc::new(Datagen)),
        ("filesystem", Arc::new(Filesystem)),
        ("jdbc", Arc::new(Jdbc)),
        ("kafka", Arc::new(Kafka(Flavor::Append))),
        ("mysql-cdc", Arc::new(Cdc(jdbc::address::Flavor::MySql))),
        ("postgres-cdc", Arc::new(Cdc(jdbc::address::Flavor::Postgres))),
        ("print", Arc::new(Print)),
        ("upsert-kafka", Arc::new(Kafka(Flavor::Upsert))),
    ]
}

pub(super) fn connector(name: &str) -> Option<Arc<dyn Connector>> {
    connectors().into_iter().find(|(known, _)| *known == name).map(|(_, connector)| connector)
}

/// `table` with all the options that are left. A built-in connector refuses unknown ones itself,
/// since only it can say which of its modes lacks them.
fn owned(table: &TableSpec, options: &mut Options) -> TableSpec {
    TableSpec { options: std::mem::take(options), ..table.clone() }
}

#[derive(Debug)]
struct Blackhole;

#[async_trait]
impl Connector for Blackhole {
    fn identifying_options(&self) -> &[&str] {
        &[]
    }

    async fn sink(
        &self,
        table: &TableSpec,
        options: &mut Options,
        _: &ConnectorContext<'_>,
    ) -> Result<Box<dyn Sink>> {
        blackhole::sink(owned(table, options))
    }
}

#[derive(Debug)]
struct Cdc(jdbc::address::Flavor);

#[async_trait]
impl Connector for Cdc {
    fn identifying_options(&self) -> &[&str] {
        &["database-name", "schema-name", "table-name"]
    }

    fn source(
        &self,
        table: &TableSpec,
        options: &mut Options,
        _: &ConnectorContext,
    ) -> Result<Arc<dyn Source>> {
        cdc::source(owned(table, options), self.0)
    }
}

#[derive(Debug)]
struct Datagen;

#[async_trait]
impl Connector for Datagen {
    fn identifying_options(&self) -> &[&str] {
        &[]
    }

    fn source(
        &self,
        table: &TableSpec,
        options: &mut Options,
        _: &ConnectorContext,
    ) -> Result<Arc<dyn Source>> {
        datagen::source(owned(table, options))
    }
}

#[derive(Debug)]
struct Filesystem;

#[async_trait]
impl Connector for Filesystem {
    fn identifying_options(&self) -> &[&str] {
        &["path"]
    }

    fn source(
        &self,
        table: &TableSpec,
        options: &mut Options,
        _: &ConnectorContext,
    ) -> Result<Arc<dyn Source>> {
        filesystem::source(owned(table, options))
    }

    async fn sink(
        &self,
        table: &TableSpec,
        options: &mut Options,
        context: &ConnectorContext<'_>,
    ) -> Result<Box<dyn Sink>> {
        filesystem::sink(owned(table, options), context.console.zone()).await
    }
}

#[derive(Debug)]
struct Jdbc;

#[async_trait]
impl Connector for Jdbc {
    fn identifying_options(&self) -> &[&str] {
        &["table-name"]
    }

    fn source(
        &self,
        table: &TableSpec,
        options: &mut Options,
        _: &ConnectorContext,
    ) -> Result<Arc<dyn Source>> {
        jdbc::source(owned(table, options))
    }

    async fn sink(
        &self,
        table: &TableSpec,
        options: &mut Options,
        context: &ConnectorContext<'_>,
    ) -> Result<Box<dyn Sink>> {
        jdbc::sink(owned(table, options), context.console.zone())
    }
}

#[derive(Debug)]
struct Kafka(Flavor);

#[async_trait]
impl Connector for Kafka {
    fn identifying_options(&self) -> &[&str] {
        &["topic", "topic-pattern"]
    }

    fn source(
        &self,
        table: &TableSpec,
        options: &mut Options,
        context: &ConnectorContext,
    ) -> Result<Arc<dyn Source>> {
        kafka::source(owned(table, options), self.0, context.formats)
    }

    async fn sink(
        &self,
        table: &TableSpec,
        options: &mut Options,
        context: &ConnectorContext<'_>,
    ) -> Result<Box<dyn Sink>> {
        kafka::sink(owned(table, options), self.0, context.console.zone(), context.formats)
    }
}

#[derive(Debug)]
struct Print;

#[async_trait]
impl Connector for Print {
    fn identifying_options(&self) -> &[&str] {
        &[]
    }

    async fn sink(
        &self,
        table: &TableSpec,
        options: &mut Options,
        context: &ConnectorContext<'_>,
    ) -> Result<Box<dyn Sink>> {
        print::sink(owned(table, options), context.console)
    }
}
