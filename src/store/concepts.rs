//! Stored concepts.
