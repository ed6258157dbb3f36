//! What the defaults keep from going wrong.

mod copies;
mod defaults;
mod hidden;
mod secrets;
