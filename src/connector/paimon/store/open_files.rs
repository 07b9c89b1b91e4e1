//! A limit on the data files that the `paimon` crate writes at once.
//!
//! For a table with a primary key the crate writes the files of all buckets at the same time, each
//! with an encoder of its own. It creates a file's folder just before it opens the file, and that is
//! where this layer makes it wait. It must not be used for an append table, whose files stay open
//! until all are complete.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use opendal_core::raw::{
    Layer, OpCopier, OpCopy, OpCreateDir, OpList, OpPresign, OpRead, OpRename, OpStat, OpWrite,
    RpCreateDir, RpPresign, RpRename, RpStat, Service, ServiceInfo, Servicer, oio,
};
use opendal_core::{Buffer, Capability, Metadata, OperationContext, Result};
use tokio::sync::Notify;

/// Its clones share the limit.
#[derive(Debug, Clone)]
pub(super) struct OpenFileLimit(Arc<OpenFiles>);

#[derive(Debug)]
struct OpenFiles {
    count: AtomicUsize,
    max: usize,
    may_have_room: Notify,
}

impl OpenFileLimit {
    pub(super) fn new(max: usize) -> Self {
        Self(Arc::new(OpenFiles { count: AtomicUsize::new(0), max, may_have_room: Notify::new() }))
    }
}

impl Layer for OpenFileLimit {
    fn apply_service(&self, inner: Servicer) -> Servicer {
        Arc::new(LimitedService { inner, files: Arc::clone(&self.0) })
    }
}

#[derive(Debug)]
struct LimitedService {
    inner: Servicer,
    files: Arc<OpenFiles>,
}

impl Service for LimitedService {
    type Reader = oio::Reader;
    type Writer = CountedWriter;
    type Lister = oio::Lister;
    type Deleter = oio::Deleter;
    type Copier = oio::Copier;

    async fn create_dir(
        &self,
        context: &OperationContext,
        path: &str,
        args: OpCreateDir,
    ) -> Result<RpCreateDir> {
        let created = self.inner.create_dir(context, path, args).await?;
        while self.files.count.load(Ordering::Acquire) >= self.files.max {
            self.files.may_have_room.notified().await;
        }
        // If this caller opens no file after all, none would close and wake the next.
        self.files.may_have_room.notify_one();
        Ok(created)
    }

    fn write(
        &self,
        context: &OperationContext,
        path: &str,
        args: OpWrite,
    ) -> Result<CountedWriter> {
        let inner = self.inner.write(context, path, args)?;
        self.files.count.fetch_add(1, Ordering::AcqRel);
        Ok(CountedWriter { inner, files: Arc::clone(&self.files) })
    }

    fn info(&self) -> ServiceInfo {
        self.inner.info()
    }

    fn capability(&self) -> Capability {
        self.inner.capability()
    }

    async fn stat(&self, context: &OperationContext, path: &str, args: OpStat) -> Result<RpStat> {
        self.inner.stat(context, path, args).await
    }

    fn read(&self, context: &OperationContext, path: &str, args: OpRead) -> Result<oio::Reader> {
        self.inner.read(context, path, args)
    }

    fn delete(&self, context: &OperationContext) -> Result<oio::Deleter> {
        self.inner.delete(context)
    }

    fn list(&self, context: &OperationContext, path: &str, args: OpList) -> Result<oio::Lister> {
        self.inner.list(context, path, args)
    }

    fn copy(
        &self,
        context: &OperationContext,
        from: &str,
        to: &str,
        args: OpCopy,
        options: OpCopier,
    ) -> Result<oio::Copier> {
        self.inner.copy(context, from, to, args, options)
    }

    async fn rename(
        &self,
        context: &OperationContext,
        from: &str,
        to: &str,
        args: OpRename,
    ) -> Result<RpRename> {
        self.inner.rename(context, from, to, args).await
    }

    async fn presign(
        &self,
        context: &OperationContext,
        path: &str,
        args: OpPresign,
    ) -> Result<RpPresign> {
        self.inner.presign(context, path, args).await
    }
}

struct CountedWriter {
    inner: oio::Writer,
    files: Arc<OpenFiles>,
}

impl oio::Write for CountedWriter {
    async fn write(&mut self, chunk: Buffer) -> Result<()> {
        self.inner.write(chunk).await
    }

    async fn close(&mut self) -> Result<Metadata> {
        self.inner.close().await
    }

    async fn abort(&mut self) -> Result<()> {
        self.inner.abort().await
    }
}

impl Drop for CountedWriter {
    fn drop(&mut self) {
        self.files.count.fetch_sub(1, Ordering::AcqRel);
        self.files.may_have_room.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use crate::connector::paimon::store::Store;
    use crate::storage::S3Settings;

    #[tokio::test]
    async fn files_take_turns_even_if_some_are_never_opened() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path().to_str().unwrap(), &S3Settings::default()).unwrap();
        let (store, open) = (&store.with_open_file_limit(3).unwrap(), &AtomicUsize::new(0));
        let write = |n: usize| async move {
            let path = format!("{}/{n}", store.root());
            store.files().mkdirs(&path).await.unwrap();
            if n.is_multiple_of(2) {
                return 0;
            }
            let output = store.files().new_output(&format!("{path}/data")).unwrap();
            let mut file = output.writer().await.unwrap();
            open.fetch_add(1, Ordering::SeqCst);
            file.write("rows".into()).await.unwrap();
            file.close().await.unwrap();
            open.fetch_sub(1, Ordering::SeqCst)
        };
        let most_open = futures::future::join_all((0..80).map(write)).await.into_iter().max();
        assert!(matches!(most_open, Some(1..=3)), "{most_open:?}");
    }
}
