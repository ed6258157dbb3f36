//! The `watchword` command.

mod notification;

fn main() {}
