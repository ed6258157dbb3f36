//! TAHs, concepts and cooperative operators.
