//! Keeps the state of a program's screen, so that it can be drawn again.
//!
//! The guest keeps a [`Screen`] for each detached terminal, and sends a snapshot to whoever joins it.
//! The client keeps another, so that it can draw over the program and then put everything back.

mod filter;
pub mod keys;
mod modes;
mod paint;
mod screen;

pub use self::filter::Filter;
pub use self::screen::Screen;
