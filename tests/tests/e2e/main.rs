//! Drives the built binaries against real programs.

#![allow(clippy::unwrap_used, reason = "a helper that cannot do its job fails its test")]

mod agent;
mod boxes;
mod copy;
mod copy_hostile;
mod daemon;
mod detached;
mod exec;
mod guest;
mod library;
mod settings;
mod ssh_client;
mod ssh_server;
mod terminal;
mod tools;
