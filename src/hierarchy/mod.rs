//! TAHs and concepts as they are stored, and generating TAHs from a source.
