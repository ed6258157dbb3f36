//! Reads the examples out of a page of the docs. The program's own tests use this too.

/// A fenced block.
pub struct Block {
    pub language: String,
    pub text: String,
    /// Its path under `watch/`, if the line before it ends by naming one.
    pub file: Option<String>,
}

pub fn blocks(page: &str) -> Vec<Block> {
    let (mut found, mut lines, mut before) = (Vec::new(), page.lines(), "");
    while let Some(line) = lines.next() {
        if let Some(language) = line.trim().strip_prefix("```") {
            let text: Vec<_> = lines.by_ref().take_while(|line| line.trim() != "```").collect();
            let named = before.strip_suffix("`:").and_then(|line| line.rsplit_once("`watch/"));
            let file = named.map(|(_, file)| file.to_owned());
            found.push(Block { language: language.into(), text: text.join("\n"), file });
            before = "";
        } else if !line.is_empty() {
            before = line;
        }
    }
    found
}
