//! A clock that stands still until a test moves it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::watch;
use windrow::Clock;

pub const HOUR_MS: i64 = 3_600_000;

#[derive(Debug)]
pub struct SettableClock {
    now_ms: AtomicI64,
    monotonic_ms: watch::Sender<i64>,
}

impl SettableClock {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { now_ms: 1_767_225_600_000.into(), monotonic_ms: watch::Sender::new(0) })
    }

    pub fn set_forward(&self, length_ms: i64) {
        self.now_ms.fetch_add(length_ms, Ordering::SeqCst);
    }

    pub fn pass(&self, length_ms: i64) {
        self.set_forward(length_ms);
        self.monotonic_ms.send_modify(|time_ms| *time_ms += length_ms);
    }
}

impl Clock for SettableClock {
    fn now_ms(&self) -> i64 {
        self.now_ms.load(Ordering::SeqCst)
    }

    fn monotonic_ms(&self) -> i64 {
        *self.monotonic_ms.borrow()
    }

    fn sleep_until(&self, time_ms: i64) -> BoxFuture<'static, ()> {
        let mut now = self.monotonic_ms.subscribe();
        async move { drop(now.wait_for(|now_ms| *now_ms >= time_ms).await) }.boxed()
    }
}
