//! Type Abstraction Hierarchies.
