//! What the defaults keep from going wrong.

mod cap;
mod copies;
mod defaults;
mod hidden;
mod secrets;
