//! Rules on databases as people really have them.

mod connections;
mod copies;
mod reads;
mod time;
