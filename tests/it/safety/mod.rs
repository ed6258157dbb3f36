//! What the defaults keep from going wrong.

mod defaults;
mod hidden;
mod secrets;
