//! Counts the memory that a box's requests hold.

use std::io;

use tokio::sync::Semaphore;

/// Bytes of a box's allowance, which go back when this is dropped.
pub struct Claim<'a> {
    allowance: &'a Semaphore,
    bytes: usize,
}

impl<'a> Claim<'a> {
    pub(super) fn on(allowance: &'a Semaphore) -> Self {
        Self { allowance, bytes: 0 }
    }

    /// Never waits: requests that each held a part could wait for one another.
    pub fn add(&mut self, bytes: usize) -> io::Result<()> {
        let taken = u32::try_from(bytes).ok().and_then(|bytes| self.allowance.try_acquire_many(bytes).ok());
        taken.ok_or_else(|| io::Error::other("this box has too much waiting to be judged at once"))?.forget();
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.allowance.add_permits(self.bytes);
    }
}
