//! Changes to whole forms. Most changes to bytes unbalance the brackets, and never get past the reader.

use std::ops::Range;
use std::sync::LazyLock;

use verger::rand::rngs::SmallRng;
use verger::rand::seq::IndexedRandom;
use verger::rand::{RngExt, SeedableRng};
use verger::{Doc, TokenKind, documentation, tokens};

static LIBRARY: LazyLock<Vec<Doc>> = LazyLock::new(documentation);
static VALUES: LazyLock<Vec<String>> = LazyLock::new(crate::targets::values_of_every_kind);

/// The program with one form changed, or None to leave the change to libFuzzer.
pub fn mutate(program: &[u8], seed: u32) -> Option<String> {
    let (text, rng) = (str::from_utf8(program).ok()?, &mut SmallRng::seed_from_u64(seed.into()));
    let forms = forms(text);
    let place = forms.choose(rng)?.clone();
    let (old, other) = (&text[place.clone()], &text[forms.choose(rng)?.clone()]);
    let (entry, value) = (LIBRARY.choose(rng)?, VALUES.choose(rng)?);
    let new = match rng.random_range(0..11) {
        0 => String::new(),
        1 => other.into(),
        2 => value.into(),
        3 => entry.name.into(),
        4 => entry.examples.choose(rng)?.0.clone(),
        5 => format!("{old} {other}"),
        6 => format!("({} {old})", entry.name),
        7 => format!("({} {value} {old})", entry.name),
        8 => format!("(if (sample (flip 0.5)) {old} {other})"),
        _ => return None,
    };
    Some(replaced(text, place, &new))
}

/// `host`, with one of its forms replaced by one of `donor`'s.
pub fn graft(host: &[u8], donor: &[u8], seed: u32) -> Option<String> {
    let (host, donor) = (str::from_utf8(host).ok()?, str::from_utf8(donor).ok()?);
    let rng = &mut SmallRng::seed_from_u64(seed.into());
    Some(replaced(host, forms(host).choose(rng)?.clone(), &donor[forms(donor).choose(rng)?.clone()]))
}

fn replaced(text: &str, place: Range<usize>, new: &str) -> String {
    [&text[..place.start], new, &text[place.end..]].concat()
}

fn forms(text: &str) -> Vec<Range<usize>> {
    let (mut forms, mut open) = (Vec::new(), Vec::new());
    for token in tokens(text) {
        match token.kind {
            TokenKind::Open => open.push(token.range.start),
            TokenKind::Close => forms.extend(open.pop().map(|start| start..token.range.end)),
            TokenKind::Comment | TokenKind::Prefix => {}
            _ => forms.push(token.range),
        }
    }
    forms
}
