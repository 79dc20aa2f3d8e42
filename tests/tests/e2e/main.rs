//! Drives the built binaries against real programs.

#![allow(clippy::unwrap_used, reason = "a helper that cannot do its job fails its test")]

mod access;
mod agent;
mod bounds;
mod boxes;
mod coding_agents;
mod conformance;
mod containers;
mod copy;
mod copy_hostile;
mod daemon;
mod detached;
mod doctor;
mod download;
mod exec;
mod faults;
mod forward;
mod guest;
mod hardening;
mod host_code;
mod hostile;
mod input;
mod install;
mod landing;
mod leaks;
mod library;
mod manual;
mod merge;
mod names;
mod races;
mod resumption;
mod settings;
mod soak;
mod ssh_client;
mod ssh_listener;
mod ssh_server;
mod sync_history;
mod sync_model;
mod terminal;
mod tools;
mod trash;
mod upgrade;
mod vm;
mod workspace;
