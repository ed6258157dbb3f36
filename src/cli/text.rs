//! Reads text files as editors save them.

use std::path::Path;

use anyhow::{Context, Result, anyhow};

/// The text of a file, or of standard input for `-`.
pub fn read(path: &Path) -> Result<String> {
    let bytes = if path == Path::new("-") {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut std::io::stdin(), &mut bytes).map(|_| bytes)
    } else {
        std::fs::read(path)
    };
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    crate::text::decode(&bytes).map_err(|why| anyhow!("{}: {why}", path.display()))
}
