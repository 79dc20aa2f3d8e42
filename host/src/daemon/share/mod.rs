//! What one box may take of the daemon, so that none can starve the others or fill the host.

mod memory;
mod rates;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use boxlink::{Error, Result};
use tokio::sync::Semaphore;

pub use self::memory::Claim;
pub use self::rates::{Bucket, Quota, Spent};
pub use self::turns::Turns;
use super::blocking;

/// Memory for requests that are held whole in order to be judged.
const MEMORY: usize = 64 << 20;

/// Threads, with the git processes that they run.
const JOBS: u8 = 4;

/// Runs of the user's ssh.
const LOGINS: usize = 32;

/// Connections to the user's MCP servers, each of which may be a program on the host.
const MCP_SERVERS: usize = 32;

/// Copies to and from the host, each of which waits on the host's disk.
const COPIES: usize = 8;

pub struct Share {
    memory: Semaphore,
    jobs: Arc<Semaphore>,
    pub logins: Semaphore,
    pub mcp_servers: Semaphore,
    pub copies: Arc<Semaphore>,
    /// Requests that are allowed. Each is logged, so past this rate they wait.
    pub allowed: Bucket,
    /// Attempts to connect, each of which may start a program.
    pub dials: Bucket,
    /// Lines in the log about refusals and the box's troubles.
    pub complaints: Quota<100>,
    /// Runs of `approvals.notify`.
    pub notices: Quota<20>,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            memory: Semaphore::new(MEMORY),
            jobs: Semaphore::new(JOBS.into()).into(),
            logins: Semaphore::new(LOGINS),
            mcp_servers: Semaphore::new(MCP_SERVERS),
            copies: Semaphore::new(COPIES).into(),
            allowed: Bucket::new(10_000, Duration::from_millis(20)),
            dials: Bucket::new(500, Duration::from_millis(500)),
            complaints: Quota::default(),
            notices: Quota::default(),
        }
    }
}

impl Share {
    /// Starts a claim on the box's memory, of nothing so far.
    pub fn claim(&self) -> Claim<'_> {
        Claim::on(&self.memory)
    }

    /// Waits for the jobs that are under way.
    pub async fn finish_jobs(&self) {
        drop(self.jobs.acquire_many(JOBS.into()).await);
    }

    /// Runs work that the box set off. It keeps its place until it ends, even if the box stops waiting for it.
    pub async fn job<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.jobs.clone().acquire_owned().await.map_err(Error::failed)?;
        blocking(move || (work(), place).0).await
    }
}
