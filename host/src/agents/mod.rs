//! Coding agents: the table that describes each, and what it comes to for one user.

pub mod document;
pub mod installation;
pub mod mcp;
pub mod providers;
mod table;
mod user;

pub use self::table::{Agent, Files, Mode};
pub use self::user::{UserSetup, Variables, files_matching, variables_here};
