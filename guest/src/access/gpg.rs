//! git's gpg program. It has the host sign, and is real gpg for anything else.

use std::env;
use std::os::unix::process::CommandExt;

use boxlink_protocol::message::control::Call;
use boxlink_protocol::os::reason;
use boxlink_protocol::status::of_failed_start;

pub const NAME: &str = "boxlink-gpg";

pub fn run() -> u8 {
    if env::args_os().any(|word| word == "-bsau") {
        return crate::ctl::call(&Call::SignWithGpg, true);
    }
    let error = std::process::Command::new("gpg").args(env::args_os().skip(1)).exec();
    crate::warn(format_args!("cannot run gpg: {}", reason(&error)));
    of_failed_start(&error)
}
