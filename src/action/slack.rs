//! The body of a message to one of Slack's incoming webhooks.

use serde_json::json;

use super::message::Message;
use super::summary::{Console, cut, only_rule};

/// Slack splits a text of more than 4,000 characters. This leaves room for the last line and the link.
const ROOM: usize = 3600;
/// Of one firing among many.
const LINE: usize = 600;

pub fn body(message: &Message, console: &Console) -> String {
    let all = message.summaries();
    let mut text = match message.many() {
        None => escaped(&message.headline(&all), ROOM),
        Some(count) => {
            let of = only_rule(&all).map(|rule| format!(" of {rule}")).unwrap_or_default();
            let (mut text, mut left) = (escaped(&format!("{count} firings{of}"), LINE), count);
            for line in all.iter().map(|it| format!("\n• {}", escaped(&it.text(), LINE))) {
                if text.len() + line.len() > ROOM {
                    break;
                }
                (text, left) = (text + &line, left - 1);
            }
            if left > 0 { format!("{text}\n… and {left} more") } else { text }
        }
    };
    text.extend(console.link(&all).map(|link| format!("\n<{link}|Open in Watchword>")));
    // A preview would have Slack fetch any address that a row holds.
    json!({"text": text, "unfurl_links": false, "unfurl_media": false}).to_string()
}

/// Slack acts only on what stands between `<` and `>`, so this mentions nobody and hides no link.
fn escaped(text: &str, bytes: usize) -> String {
    let mut text = cut(text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), bytes);
    if let Some(at) = text.rfind('&').filter(|at| !text[*at..].contains(';')) {
        text.replace_range(at.., "…");
    }
    text
}
