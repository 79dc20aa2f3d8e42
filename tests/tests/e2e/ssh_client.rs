//! Reaching a box through a stock sshd.
