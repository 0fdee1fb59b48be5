//! Colouring source, and finding the brackets around a place in it.

use verger::{Token, TokenKind, tokens};

use super::help::DOCS;

/// What makes a program probabilistic.
const CHANCE: [&str; 8] = ["sample", "observe", "predict", "factor", "condition", "assume", "decide", "feature"];

/// `text` in colour. A bracket at or just before `cursor` is marked, with its partner.
pub fn coloured(text: &str, cursor: Option<usize>) -> String {
    let all: Vec<_> = tokens(text).collect();
    let pairs = partners(&all);
    let is_bracket = |index: &usize| matches!(all[*index].kind, TokenKind::Open | TokenKind::Close);
    let touching = |place: usize| all.iter().position(|token| token.range.start == place).filter(is_bracket);
    let marked = cursor.and_then(|cursor| touching(cursor.checked_sub(1)?).or(touching(cursor)));
    let (mut painted, mut done) = (String::new(), 0);
    for (index, token) in all.iter().enumerate() {
        let (piece, is_head) = (&text[token.range.clone()], text[..token.range.start].ends_with('('));
        let code = match token.kind {
            TokenKind::Close if pairs[index].is_none_or(|open| !closes(&text[all[open].range.clone()], piece)) => {
                "1;31"
            }
            TokenKind::Open | TokenKind::Close if marked.is_some_and(|it| it == index || pairs[it] == Some(index)) => {
                "1;4;36"
            }
            TokenKind::String | TokenKind::OpenString | TokenKind::Character => "32",
            TokenKind::Comment => "2",
            TokenKind::Word if piece.starts_with(':') => "36",
            TokenKind::Word if is_literal(piece) => "33",
            TokenKind::Word if is_head && CHANCE.contains(&piece) => "1;35",
            TokenKind::Word if is_head => match DOCS.iter().find(|doc| doc.name == piece) {
                Some(doc) if doc.group == "Forms" => "35",
                Some(_) => "34",
                None => continue,
            },
            _ => continue,
        };
        painted.extend([&text[done..token.range.start], "\x1b[", code, "m", piece, "\x1b[0m"]);
        done = token.range.end;
    }
    painted + &text[done..]
}

fn is_literal(word: &str) -> bool {
    let is_number = word.trim_start_matches(['+', '-']).starts_with(|first: char| first.is_ascii_digit());
    is_number || matches!(word, "nil" | "true" | "false") || word.starts_with("##")
}

fn closes(open: &str, close: &str) -> bool {
    matches!((open, close), ("(", ")") | ("[", "]") | ("{", "}"))
}

/// For each bracket, the index of the one at the other end.
fn partners(all: &[Token]) -> Vec<Option<usize>> {
    let (mut partners, mut open) = (vec![None; all.len()], Vec::new());
    for (index, token) in all.iter().enumerate() {
        if token.kind == TokenKind::Open {
            open.push(index);
        } else if token.kind == TokenKind::Close
            && let Some(start) = open.pop()
        {
            (partners[start], partners[index]) = (Some(index), Some(start));
        }
    }
    partners
}

/// Where each bracket that `text` leaves open is, the innermost last. Inside a string there are none.
pub fn open_brackets(text: &str) -> Vec<usize> {
    let all: Vec<_> = tokens(text).collect();
    if all.last().is_some_and(|last| last.kind == TokenKind::OpenString) {
        return Vec::new();
    }
    let unclosed =
        all.iter().zip(partners(&all)).filter(|(token, partner)| token.kind == TokenKind::Open && partner.is_none());
    unclosed.map(|(token, _)| token.range.start).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bracket_is_matched_past_strings_and_characters() {
        let text = r#"(f ")" \) [x])"#;
        let painted = coloured(text, Some(text.len()));
        assert!(
            painted.starts_with("\x1b[1;4;36m(\x1b[0m") && painted.ends_with("[x]\x1b[1;4;36m)\x1b[0m"),
            "{painted:?}"
        );
        assert_eq!(open_brackets(r#"(f "(" [x (g) "#), [0, 7]);
    }
}
