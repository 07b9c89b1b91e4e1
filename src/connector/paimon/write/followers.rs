//! What a sink tells the jobs that follow its table, beside its snapshots.

use crate::connector::paimon::handle::Handle;
use crate::connector::paimon::log::{StoredWatermarks, WriterFile};
use crate::connector::{OwnWriter, Owner};
use crate::error::Result;

pub(super) struct Followers {
    handle: Handle,
    /// What the table has been told of a job that never ends.
    writer_file: Option<WriterFile>,
    /// For those in the sink's own job.
    pub(super) own_writer: OwnWriter,
}

impl Followers {
    pub(super) fn new(handle: &Handle) -> Self {
        let own_writer = OwnWriter::new(handle.table.location());
        Self { handle: handle.clone(), writer_file: None, own_writer }
    }

    /// Makes them wait for a job that never ends, from before its first row, and no longer for the
    /// jobs that it replaces.
    pub(super) async fn enlist(
        &mut self,
        owner: &Owner,
        watermarks: &StoredWatermarks,
    ) -> Result<()> {
        if !owner.is_bounded {
            let mut file = WriterFile::new(owner, watermarks.at_start());
            if let Some(earlier) = self.handle.writer_file(&owner.user).await? {
                file.snapshot = earlier.snapshot;
                file.watermarks.keep_up_with(&earlier.watermarks);
            }
            self.handle.put_writer_file(&owner.user, &file).await?;
            self.writer_file = Some(file);
        }
        self.handle.remove_writer_files(&owner.replaces).await
    }

    /// Tells them of `watermarks`, before which `user` has committed all its rows.
    pub(super) async fn announce(
        &mut self,
        user: &str,
        watermarks: Option<StoredWatermarks>,
    ) -> Result<()> {
        if watermarks.as_ref().is_some_and(|it| it.is_final) {
            self.own_writer.end();
        }
        let Some((file, mut watermarks)) = self.writer_file.as_mut().zip(watermarks) else {
            return Ok(());
        };
        watermarks.keep_up_with(&file.watermarks);
        if watermarks != file.watermarks && !file.watermarks.is_final {
            (file.snapshot, file.watermarks) = (self.handle.latest_id().await?, watermarks);
            self.handle.put_writer_file(user, file).await?;
        }
        Ok(())
    }
}
