//! Sets of characters, with the members that Java gives them.

use std::fmt;

/// Ranges of characters, each with both its ends.
#[derive(Clone, Default)]
pub struct Class(Vec<(char, char)>);

/// What ends a line.
pub const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// By the letter after a backslash or the name after `\p`. Each pair of characters is a range.
const NAMED: [(&str, &str); 18] = [
    ("d", "09"),
    ("s", "\t\r  "),
    ("w", "09AZ__az"),
    ("v", "\n\r\u{85}\u{85}\u{2028}\u{2029}"),
    (
        "h",
        "\t\t  \u{a0}\u{a0}\u{1680}\u{1680}\u{180e}\u{180e}\u{2000}\u{200a}\u{202f}\u{202f}\u{205f}\u{205f}\u{3000}\u{3000}",
    ),
    ("{Lower}", "az"),
    ("{Upper}", "AZ"),
    ("{ASCII}", "\0\x7f"),
    ("{Alpha}", "AZaz"),
    ("{Digit}", "09"),
    ("{Alnum}", "09AZaz"),
    ("{Punct}", "!/:@[`{~"),
    ("{Graph}", "!~"),
    ("{Print}", " ~"),
    ("{Blank}", "\t\t  "),
    ("{Cntrl}", "\0\x1f\x7f\x7f"),
    ("{XDigit}", "09AFaf"),
    ("{Space}", "\t\r  "),
];

impl Class {
    pub fn range(first: char, last: char) -> Class {
        Class(vec![(first, last)])
    }

    pub fn of(members: &[char]) -> Class {
        Class(members.iter().map(|&member| (member, member)).collect())
    }

    pub fn named(name: &str) -> Option<Class> {
        let ends: Vec<char> = NAMED.iter().find(|named| named.0 == name)?.1.chars().collect();
        Some(Class(ends.chunks(2).map(|ends| (ends[0], ends[1])).collect()))
    }

    pub fn add(&mut self, other: Class) {
        self.0.extend(other.0);
    }

    /// With the other case of each ASCII letter. Java folds no others unless it is asked.
    pub fn in_any_case(mut self) -> Class {
        let has = |letter: &char| self.0.iter().any(|&(first, last)| (first..=last).contains(letter));
        let letters: Vec<char> = ('A'..='Z').chain('a'..='z').filter(has).collect();
        for letter in letters {
            self.add(Class::of(&[letter.to_ascii_lowercase(), letter.to_ascii_uppercase()]));
        }
        self
    }

    pub fn without(self, mut other: Class) -> Class {
        other.add(self.complement());
        other.complement()
    }

    pub fn complement(mut self) -> Class {
        self.0.sort_unstable();
        // The least character that no range so far holds.
        let (mut gaps, mut next) = (Vec::new(), Some('\0'));
        for (first, last) in self.0 {
            let Some(from) = next else { break };
            gaps.extend((from..first).next_back().map(|to| (from, to)));
            if last >= from {
                next = (last..=char::MAX).nth(1);
            }
        }
        gaps.extend(next.map(|from| (from, char::MAX)));
        Class(gaps)
    }
}

/// In the syntax of `regex_lite`.
impl fmt::Display for Class {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let escaped = |member: char| format!(r"\x{{{:x}}}", u32::from(member));
        match self.0[..] {
            [] => out.write_str(r"[^\s\S]"),
            [(first, last)] if first == last => out.write_str(&escaped(first)),
            _ => {
                let ranges = self.0.iter().map(|&(first, last)| format!("{}-{}", escaped(first), escaped(last)));
                write!(out, "[{}]", ranges.collect::<String>())
            }
        }
    }
}
