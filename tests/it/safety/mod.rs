//! What the defaults keep from going wrong.

mod hidden;
mod secrets;
