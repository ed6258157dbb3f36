//! A tree as text, with a bar for each node's rows.

use std::fmt::{self, Write};

use crate::{Node, Shape, Side, Tah, edit::position, tree::Path};

const BAR_WIDTH: u128 = 24;
const SHOWN_VALUES: usize = 6;

impl Tah {
    /// Draws the tree down to its classes, or with `finer` to its leaves. A node with no term shows
    /// the position by which an [`Edit`](crate::Edit) can name it.
    pub fn draw(&self, finer: bool) -> String {
        let classes = self.class_paths();
        let below_class =
            |path: &Path| classes.iter().any(|c| c.len() < path.len() && path.starts_with(c));
        let is_drawn = |path: &Path| finer || !below_class(path) || self.at(path).term.is_some();
        let paths: Vec<Path> = self.paths().into_iter().filter(is_drawn).collect();
        let cells = |path: &Path| {
            let node = self.at(path);
            let rows = node.rows.map_or(String::new(), |rows| rows.to_string());
            let re = node.re.map_or(String::new(), |re| format!("RE {}", brief(re)));
            [self.branch(path, &paths), self.covers(path), re, rows]
        };
        let lines: Vec<[String; 4]> = paths.iter().map(cells).collect();
        let [a, b, c, d] = [0, 1, 2, 3]
            .map(|i| lines.iter().map(|line| line[i].chars().count()).max().unwrap_or(0).min(200));
        let most = self.root().walk().filter_map(|node| node.rows).max().unwrap_or(0);

        let mut text = String::new();
        for (path, [name, covers, re, rows]) in paths.iter().zip(&lines) {
            let re = if c == 0 { String::new() } else { format!("{re:c$}  ") };
            let bar = bar(self.at(path).rows.unwrap_or(0), most);
            text += format!("{name:a$}  {covers:b$}  {re}{rows:>d$} {bar}").trim_end();
            text.push('\n');
        }
        text
    }

    /// What a node covers, in a few words.
    pub(crate) fn covers(&self, path: &[usize]) -> String {
        let node = self.at(path);
        printable(&match self.shape() {
            Shape::Ranges => node.range().to_string(),
            Shape::Categories => {
                let mut shown: Vec<String> =
                    node.categories().take(SHOWN_VALUES).map(String::from).collect();
                if let more @ 1.. = node.categories().count() - shown.len() {
                    shown.push(format!("and {more} more"));
                }
                shown.join(", ")
            }
            Shape::Boxes if path.is_empty() => "any".into(),
            Shape::Boxes => {
                let side = |side: &Side| {
                    format!("{} {}", self.root().axes[side.column].column, side.range)
                };
                self.sides(path).iter().map(side).collect::<Vec<_>>().join(", ")
            }
            Shape::Clusters => circle(node, ""),
            Shape::Places => circle(node, " km"),
        })
    }

    fn branch(&self, path: &[usize], drawn: &[Path]) -> String {
        let mut text = String::new();
        for (depth, &i) in path.iter().enumerate() {
            let next = [&path[..depth], &[i + 1]].concat();
            let is_last = drawn.binary_search(&next).is_err();
            text += match (depth + 1 == path.len(), is_last) {
                (true, true) => "└─ ",
                (true, false) => "├─ ",
                (false, true) => "   ",
                (false, false) => "│  ",
            };
        }
        let unnamed = || if path.is_empty() { "root".into() } else { position(path) };
        text + &self.at(path).term.clone().unwrap_or_else(unnamed)
    }
}

/// The drawing down to the classes; `{:#}` adds the finer nodes.
impl fmt::Display for Tah {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.draw(f.alternate()))
    }
}

fn circle(node: &Node, unit: &str) -> String {
    let Some(centre) = &node.centre else {
        return if node.rest { "elsewhere".into() } else { String::new() };
    };
    let mut text =
        format!("({})", centre.iter().map(f64::to_string).collect::<Vec<_>>().join(", "));
    if let Some(radius) = node.radius {
        let _ = write!(text, " radius {radius}{unit}");
    }
    text
}

/// In eighths of a cell, rounded up so that any rows show.
fn bar(rows: u64, most: u64) -> String {
    let eighths = (u128::from(rows) * BAR_WIDTH * 8).div_ceil(u128::from(most.max(1))) as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// Three significant digits.
fn brief(x: f64) -> String {
    let rounded = format!("{x:.2e}");
    match rounded.parse::<f64>() {
        Ok(x) if x == 0.0 || (1e-4..1e9).contains(&x) => x.to_string(),
        _ => rounded,
    }
}

/// A table's values must not steer the terminal that shows them.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}
