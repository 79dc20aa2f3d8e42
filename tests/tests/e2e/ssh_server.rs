//! The guest's own SSH server.
