//! The guest's SSH server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use boxlink_protocol::message::Failure;
use boxlink_protocol::message::exec::Exec;
use boxlink_protocol::session::{Control, Stream};
use clap::Args;

use crate::server::Guest;

#[derive(Debug, Args)]
pub struct Options {}

pub struct Listener {}

impl Listener {
    /// Called before the fork, with no runtime.
    pub fn bind(_at: SocketAddr, _options: &Options) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Returns only if it cannot start.
    pub async fn serve(self, _guest: Arc<Guest>) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub async fn serve_on_link(_: Arc<Guest>, _base: Exec, _: &Stream, _: &mut Control) -> Result<(), Failure> {
    Err(Failure::Unsupported)
}

pub fn sftp() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
