//! Asks the user a question.

use std::io::{self, IsTerminal, Write};

/// Whether the user says yes, or `None` if there is no terminal to ask on.
pub fn confirm(question: &str) -> Option<bool> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return None;
    }
    write!(io::stderr(), "{question} [y/N] ").ok()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).ok()?;
    Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
