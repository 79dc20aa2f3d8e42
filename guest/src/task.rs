//! Starts tasks. Each type that tokio is given costs some 10 kB of program, so it is given only one.

use std::pin::Pin;

use boxlink_protocol::message::Failure;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// What tokio runs.
pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Whatever the task returns is dropped.
pub fn spawn(task: impl Future + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(Box::pin(async { drop(task.await) }) as Task)
}

/// Runs work that blocks on a thread of its own.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Failure> {
    let (send, result) = oneshot::channel();
    let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(send.send(work())));
    tokio::task::spawn_blocking(work);
    result.await.map_err(|_| Failure::new("the guest failed part way"))
}
