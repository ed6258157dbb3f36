//! Stored tahs.
