//! What one task sends another.

use datafusion::common::{Result, exec_err};
use serde::{Deserialize, Serialize};

use super::shuffle_read::PageOrder;
use crate::state::pack;

/// The start of a packet. The bytes that follow it are a page or an account.
#[derive(Serialize, Deserialize)]
pub(super) enum PacketHeader {
    Page { boundary: usize, page_order: PageOrder },
    Account,
}

impl PacketHeader {
    pub(super) fn before(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        Ok([&pack(self)?, bytes].concat())
    }

    pub(super) fn of(packet: &[u8]) -> Result<(Self, &[u8])> {
        postcard::take_from_bytes(packet)
            .or_else(|error| exec_err!("a packet is unreadable: {error}"))
    }
}
