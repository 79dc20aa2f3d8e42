//! Stands in for the local box on systems that have no bubblewrap.

use std::io;
use std::path::Path;

use boxlink::settings::Settings;
use boxlink::{BoxName, Error, Mount, Result};
use boxlink_protocol::handshake::Token;

pub enum Launched {}

impl Launched {
    pub fn complaint(self) -> Option<String> {
        match self {}
    }
}

pub fn start(_: &Path, _: &BoxName, _: Token, _: &[Mount], _: &Settings) -> Result<Launched> {
    Err(Error::failed("a local box needs Linux; use `boxlink connect` with a VM or container"))
}

pub async fn stop(_: &Path, _: Token, _: bool) -> io::Result<()> {
    Ok(())
}
