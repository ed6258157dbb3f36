//! The kinds of action, and how they are delivered.
