//! Each ratio as a bar that starts at its goal, on a scale of powers of two.

use crate::figure::{Figure, rounded};

const WIDTH: f64 = 960.0;
const LINE: f64 = 22.0;
const TOP: f64 = 52.0;
const GOAL_AT: f64 = 690.0;
const DOUBLING: f64 = 40.0;
/// Bars are cut at so many doublings.
const REACH: f64 = 3.0;

pub fn draw(figures: &[Figure]) -> String {
    let ratios = Vec::from_iter(figures.iter().filter_map(|f| Some((f, f.baseline.as_ref()?))));
    let height = TOP + LINE * ratios.len() as f64 + 10.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>How far each ratio is from its goal</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{GOAL_AT}" y="18" text-anchor="middle" font-weight="bold">short of the goal ← → beyond it</text>
"##
    );
    for doublings in -REACH as i32..=REACH as i32 {
        let x = GOAL_AT + DOUBLING * f64::from(doublings);
        let (label, colour) = match doublings {
            0 => ("goal".to_owned(), "#1f2328"),
            _ => (format!("{}×", 1 << doublings.abs()), "#d8dee4"),
        };
        svg += &format!(
            "<text x=\"{x}\" y=\"40\" text-anchor=\"middle\">{label}</text><path d=\"M{x} 46V{height}\" stroke=\"{colour}\"/>\n"
        );
    }
    for (index, (figure, baseline)) in ratios.into_iter().enumerate() {
        let y = TOP + LINE * index as f64;
        let length = DOUBLING * figure.margin().log2().clamp(-REACH, REACH);
        let (x, width, text) = (GOAL_AT + length.min(0.0), length.abs().max(1.0), y + 12.0);
        let colour = if figure.is_met() { "#0969da" } else { "#d1620f" };
        let work = format!("{}, beside {}", figure.ours.name, baseline.name);
        let work = work.replace('`', "").replace('&', "&amp;").replace('<', "&lt;");
        let (reached, goal) = (rounded(figure.reached()), figure.goal_text());
        let (left, right) = (GOAL_AT - DOUBLING * REACH - 10.0, GOAL_AT + DOUBLING * REACH + 10.0);
        svg += &format!(
            r#"<text x="{left}" y="{text}" text-anchor="end">{work}</text><rect x="{x:.1}" y="{y}" width="{width:.1}" height="15" fill="{colour}"/><text x="{right}" y="{text}">{reached}× (goal {goal})</text>
"#
        );
    }
    svg + "</svg>\n"
}
