//! Rules on databases as people really have them.

mod reads;
