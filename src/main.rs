//! The `watchword` command.

mod embedded;
mod notification;

fn main() {}
