//! What little has to be understood of a subquery, which is otherwise left to PostgreSQL.

use std::ops::Range;

use crate::compile::is_in;
use crate::syntax::expr::Fragment;
use crate::syntax::is_reserved;

/// Whether a piece is one of these keywords or marks.
pub(super) fn is_word(fragment: Option<&Fragment>, list: &str) -> bool {
    matches!(fragment, Some(Fragment::Text(text) | Fragment::Words(_, text)) if is_in(list, text))
}

fn is_alias(fragment: Option<&Fragment>) -> bool {
    matches!(fragment, Some(Fragment::Words(names, _))
        if matches!(&names[..], [name] if name.quoted || !is_reserved(&name.text)))
}

/// Each name that may be a table or an alias of the subquery's own, with the pieces that it reaches:
/// those of the `SELECT` around it. As in SQL, a table that has an alias goes by that alone.
pub(super) fn names_brought_in(fragments: &[Fragment]) -> Vec<(&str, Range<usize>)> {
    let is_blank = |it: &Fragment| matches!(it, Fragment::Text(text) if text == " ");
    let pieces = Vec::from_iter(fragments.iter().enumerate().filter(|(_, it)| !is_blank(it)));
    let piece = |at: usize| pieces.get(at).map(|(_, fragment)| *fragment);
    let mut found: Vec<(&str, Range<usize>)> = Vec::new();
    // For each open bracket that starts a query, where it does and how many names came before.
    let mut open = Vec::new();
    for (at, &(index, fragment)) in pieces.iter().enumerate() {
        if is_word(Some(fragment), "(") {
            open.push(is_word(piece(at + 1), "select with").then_some((index, found.len())));
        } else if is_word(Some(fragment), ")")
            && let Some(Some((start, before))) = open.pop()
        {
            let own = found[before..].iter_mut().filter(|(_, reach)| reach.end == usize::MAX);
            own.for_each(|(_, reach)| *reach = start..index);
        } else if let Fragment::Words(names, _) = fragment
            && let Some(last) = names.last()
        {
            let may_be_table = is_word(piece(at.wrapping_sub(1)), "from join only , (");
            let alias = at + 1 + usize::from(is_word(piece(at + 1), "as"));
            let is_renamed =
                may_be_table && is_alias(piece(alias)) && !is_word(piece(alias), "materialized");
            if !is_renamed && (may_be_table || names.len() == 1) {
                found.push((&last.text, 0..usize::MAX));
            }
        }
    }
    found
}
