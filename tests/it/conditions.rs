//! The engine's conditions against PostgreSQL's.
