//! Our one node as bytes, beside Ballista's own.

use std::fmt;
use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{Result, exec_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;

use super::failure;
use super::stage::{Runner, StageExec};
use crate::error::Error;

/// The prefix of our node. No protobuf message begins with a zero.
const MARK: &[u8] = b"\0windrow ";

/// Every process must plan a query alike, which only the same release does.
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Default)]
pub(super) struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    runner: Option<Runner>,
}

impl Codec {
    pub(super) fn of_executor(runner: Runner) -> Self {
        Self { runner: Some(runner), ..Self::default() }
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(bytes) = bytes.strip_prefix(MARK) else {
            return self.ballista.try_decode(bytes, inputs, context);
        };
        let Ok((version, order)) = postcard::take_from_bytes::<&str>(bytes) else {
            return exec_err!("a stage is unreadable");
        };
        if version != VERSION {
            return Err(failure::wrapped(&Error::script(format!(
                "the job is of Windrow {version}, but the cluster runs {VERSION}"
            ))));
        }
        let order = postcard::from_bytes(order).map_err(Error::internal)?;
        Ok(Arc::new(StageExec::new(order, inputs.to_vec(), self.runner.clone())))
    }

    fn try_encode(&self, node: Arc<dyn ExecutionPlan>, bytes: &mut Vec<u8>) -> Result<()> {
        let Some(stage) = node.downcast_ref::<StageExec>() else {
            return self.ballista.try_encode(node, bytes);
        };
        bytes.extend(MARK);
        bytes.extend(
            postcard::to_stdvec(&(VERSION, stage.order.as_ref())).map_err(Error::internal)?,
        );
        Ok(())
    }
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Codec").finish_non_exhaustive()
    }
}
