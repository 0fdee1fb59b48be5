//! Reads the syntax of `java.util.regex.Pattern`, and refuses the parts that only a backtracking matcher has.

use super::classes::{Class, LINE_ENDS};

const MAX_DEPTH: usize = 20;

/// The reason for a refusal, to follow "it".
type Result<T> = std::result::Result<T, String>;

/// Sequences of which the first that matches is taken.
pub type Alternatives = Vec<Vec<Node>>;

pub enum Node {
    Class(Class),
    Anchor(Anchor),
    Group { captures: bool, body: Alternatives },
    Repeat { body: Box<Node>, least: u32, most: Option<u32>, is_lazy: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Anchor {
    Start,
    End,
    /// The end of the text, or the place before a line break that ends it.
    LastLineEnd,
    LineStart,
    LineEnd,
    WordEdge,
    NoWordEdge,
}

impl Node {
    pub fn may_be_empty(&self) -> bool {
        match self {
            Node::Class(_) => false,
            Node::Anchor(_) => true,
            Node::Group { body, .. } => body.iter().any(|sequence| sequence.iter().all(Node::may_be_empty)),
            Node::Repeat { body, least, .. } => *least == 0 || body.may_be_empty(),
        }
    }

    /// Whether `test` holds for a node inside this one.
    fn holds(&self, test: fn(&Node) -> bool) -> bool {
        match self {
            Node::Group { body, .. } => body.iter().flatten().any(|node| test(node) || node.holds(test)),
            Node::Repeat { body, .. } => test(body) || body.holds(test),
            _ => false,
        }
    }

    /// Whether it can match in only one way. Java repeats such a group by a shortcut that leaves captures stale.
    fn is_rigid(&self) -> bool {
        let branches = |node: &Node| match node {
            Node::Group { body, .. } => body.len() > 1,
            Node::Repeat { least, most, .. } => Some(*least) != *most,
            _ => false,
        };
        !branches(self) && !self.holds(branches)
    }

    fn captures(&self) -> bool {
        matches!(self, Node::Group { captures: true, .. })
    }

    fn repeats_rigid_capture(&self) -> bool {
        match self {
            Node::Repeat { body, least, most, .. } => {
                most.is_none_or(|most| most > (*least).max(1)) && body.captures() && body.is_rigid()
            }
            _ => false,
        }
    }
}

/// A pattern, and the name of each of its groups from the first.
pub fn parse(source: &str) -> Result<(Alternatives, Vec<Option<String>>)> {
    let source = without_quotes(source);
    let mut parser = Parser { rest: &source, flags: Flags::default(), names: Vec::new() };
    let pattern = parser.alternatives(0)?;
    if parser.rest.is_empty() { Ok((pattern, parser.names)) } else { Err("has a `)` that closes nothing".into()) }
}

/// `source`, with each character between `\Q` and `\E` escaped.
fn without_quotes(source: &str) -> String {
    let (mut written, mut rest) = (String::new(), source);
    while let Some((before, escape)) = rest.split_once('\\') {
        written += before;
        if let Some(quoted) = escape.strip_prefix('Q') {
            let (quoted, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            written.extend(quoted.chars().map(|letter| Class::of(&[letter]).to_string()));
            rest = after;
        } else {
            let (escaped, after) = escape.split_at(escape.ceil_char_boundary(1));
            written.extend(["\\", escaped]);
            rest = after;
        }
    }
    written + rest
}

#[derive(Clone, Copy, Default)]
struct Flags {
    ignores_case: bool,
    is_multiline: bool,
    dot_takes_all: bool,
    has_comments: bool,
}

/// What a backslash begins.
enum Escape {
    Letter(char),
    Class(Class),
    Anchor(Anchor),
}

struct Parser<'a> {
    rest: &'a str,
    flags: Flags,
    names: Vec<Option<String>>,
}

fn lacks<T>(feature: &str) -> Result<T> {
    Err(format!("uses {feature}, which Verger does not support"))
}

fn is_blank(letter: char) -> bool {
    matches!(letter, '\t'..='\r' | ' ')
}

impl<'a> Parser<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Result<char> {
        let letter = self.rest.chars().next().ok_or("ends too soon")?;
        self.rest = &self.rest[letter.len_utf8()..];
        Ok(letter)
    }

    /// Up to `most` ASCII characters that pass `test`.
    fn take(&mut self, most: usize, test: impl Fn(char) -> bool) -> &'a str {
        let length = self.rest.chars().take(most).take_while(|&letter| letter.is_ascii() && test(letter)).count();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn skip_comments(&mut self) {
        while self.flags.has_comments {
            self.take(usize::MAX, is_blank);
            if !self.eat("#") {
                break;
            }
            self.rest = self.rest.trim_start_matches(|letter| !LINE_ENDS.contains(&letter));
        }
    }

    fn alternatives(&mut self, depth: usize) -> Result<Alternatives> {
        if depth > MAX_DEPTH {
            return Err(format!("nests more than {MAX_DEPTH} groups"));
        }
        let (mut alternatives, mut sequence) = (Vec::new(), Vec::new());
        // A possessive repeat of a class is a greedy one, after which no member of the class may come.
        let mut barred: Option<Class> = None;
        loop {
            self.skip_comments();
            if (self.rest.is_empty() || self.rest.starts_with([')', '|'])) && barred.take().is_some() && depth > 0 {
                return lacks("a possessive quantifier at the end of a group");
            }
            if self.rest.is_empty() || self.rest.starts_with(')') {
                alternatives.push(sequence);
                return Ok(alternatives);
            } else if self.eat("|") {
                alternatives.push(std::mem::take(&mut sequence));
            } else if let Some(atom) = self.atom(depth)? {
                let node = match (self.repeated(atom)?, barred.take()) {
                    (Node::Class(class), Some(barred)) => Node::Class(class.without(barred)),
                    (_, Some(_)) => return lacks("a possessive quantifier before more than a single character"),
                    (node, None) => node,
                };
                if let Node::Repeat { body, most, is_lazy: false, .. } = &node
                    && self.eat("+")
                {
                    match (&**body, most) {
                        (Node::Class(class), None) => barred = Some(class.clone()),
                        _ => return lacks("a possessive quantifier on a group or with a limit"),
                    }
                }
                sequence.push(node);
            }
        }
    }

    /// There is none where the pattern only sets flags.
    fn atom(&mut self, depth: usize) -> Result<Option<Node>> {
        let Flags { is_multiline, dot_takes_all, .. } = self.flags;
        Ok(Some(match self.next()? {
            '(' => return self.group(depth),
            '[' => Node::Class(self.class()?),
            '.' => Node::Class(Class::of(if dot_takes_all { &[] } else { &LINE_ENDS }).complement()),
            '^' => Node::Anchor(if is_multiline { Anchor::LineStart } else { Anchor::Start }),
            '$' => Node::Anchor(if is_multiline { Anchor::LineEnd } else { Anchor::LastLineEnd }),
            sign @ ('*' | '+' | '?' | '{') => return Err(format!("has a `{sign}` with nothing to repeat")),
            '\\' => match self.escape()? {
                Escape::Letter(letter) => Node::Class(self.cased(Class::of(&[letter]))),
                Escape::Class(class) => Node::Class(class),
                Escape::Anchor(anchor) => Node::Anchor(anchor),
            },
            letter => Node::Class(self.cased(Class::of(&[letter]))),
        }))
    }

    fn cased(&self, class: Class) -> Class {
        if self.flags.ignores_case { class.in_any_case() } else { class }
    }

    fn repeated(&mut self, body: Node) -> Result<Node> {
        self.skip_comments();
        let (least, most) = match self.take(1, |sign| "*+?{".contains(sign)) {
            "*" => (0, None),
            "+" => (1, None),
            "?" => (0, Some(1)),
            "{" => self.counts().ok_or("has a `{` that begins no count such as {2}, {2,} or {2,5}")?,
            _ => return Ok(body),
        };
        self.skip_comments();
        // Java and other matchers end such a loop at different rounds.
        if body.may_be_empty() && most.is_none_or(|most| most > 1) {
            return lacks("a repeat of something that may be empty");
        }
        let is_stale = body.holds(if body.is_rigid() { Node::captures } else { Node::repeats_rigid_capture });
        if is_stale && (least, most) != (0, Some(1)) {
            return Err(
                "captures inside a repeat, where Java may give an earlier try; write (?:...) for the inner group"
                    .into(),
            );
        }
        Ok(Node::Repeat { body: Box::new(body), least, most, is_lazy: self.eat("?") })
    }

    fn counts(&mut self) -> Option<(u32, Option<u32>)> {
        let (counts, rest) = self.rest.split_once('}')?;
        self.rest = rest;
        let count = |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+'));
        match counts.split_once(',').unwrap_or((counts, counts)) {
            (least, "") => Some((count(least)?, None)),
            (least, most) => Some((count(least)?, Some(count(most).filter(|&most| Some(most) >= count(least))?))),
        }
    }

    fn group(&mut self, depth: usize) -> Result<Option<Node>> {
        let (outer, groups) = (self.flags, self.names.len());
        if ["?=", "?!", "?<=", "?<!"].iter().any(|opening| self.rest.starts_with(opening)) {
            return lacks("look-around");
        } else if self.eat("?>") {
            return lacks("an atomic group");
        } else if self.eat("?<") {
            let name = self.take(usize::MAX, |letter| letter.is_alphanumeric());
            let is_taken = self.names.iter().flatten().any(|other| other == name);
            if !name.starts_with(char::is_alphabetic) || !self.eat(">") || is_taken {
                return Err("needs a name of letters and digits for a group, which no other group has".into());
            }
            self.names.push(Some(name.into()));
        } else if !self.eat("?") {
            self.names.push(None);
        } else if self.set_flags()? == ')' {
            return Ok(None);
        }
        let captures = self.names.len() > groups;
        let body = self.alternatives(depth + 1)?;
        self.flags = outer;
        if self.eat(")") {
            Ok(Some(Node::Group { captures, body }))
        } else {
            Err("has a `(` that is not closed".into())
        }
    }

    /// Gives the character that ends the flags.
    fn set_flags(&mut self) -> Result<char> {
        let mut is_on = true;
        loop {
            match self.next()? {
                end @ (')' | ':') => return Ok(end),
                '-' if is_on => is_on = false,
                'i' => self.flags.ignores_case = is_on,
                'm' => self.flags.is_multiline = is_on,
                's' => self.flags.dot_takes_all = is_on,
                'x' => self.flags.has_comments = is_on,
                flag => return lacks(&format!("the flag `{flag}`")),
            }
        }
    }

    fn class(&mut self) -> Result<Class> {
        let (is_negated, mut class) = (self.eat("^"), Class::default());
        // A `]` that comes first is a member.
        loop {
            let member = match self.member()? {
                Escape::Letter(first) if self.rest.starts_with('-') && !self.rest.starts_with("-]") => {
                    self.eat("-");
                    match self.member()? {
                        Escape::Letter(last) if first <= last => self.cased(Class::range(first, last)),
                        _ => return Err(format!("has a range from {first:?} to no later character")),
                    }
                }
                Escape::Letter(letter) => self.cased(Class::of(&[letter])),
                Escape::Class(named) => named,
                Escape::Anchor(_) => return Err("has an anchor between brackets".into()),
            };
            class.add(member);
            if self.eat("]") {
                return Ok(if is_negated { class.complement() } else { class });
            }
        }
    }

    fn member(&mut self) -> Result<Escape> {
        if self.rest.starts_with('[') || self.rest.starts_with("&&") {
            return lacks("a class inside a class");
        } else if self.rest.starts_with(r"\v-") {
            return lacks(r"`\v` in a range");
        }
        match self.next().map_err(|_| "has a `[` that is not closed")? {
            '\\' => self.escape(),
            letter if self.flags.has_comments && (is_blank(letter) || letter == '#') => {
                lacks("a blank or a comment between brackets")
            }
            letter => Ok(Escape::Letter(letter)),
        }
    }

    fn escape(&mut self) -> Result<Escape> {
        let letter = self.next()?;
        let is_hex = |digit: char| digit.is_ascii_hexdigit();
        let coded = |digits: &str, radix, is_whole: bool| {
            let letter = u32::from_str_radix(digits, radix).ok().and_then(char::from_u32).filter(|_| is_whole);
            letter.map(Escape::Letter).ok_or_else(|| format!("has {digits:?} for the code of a character"))
        };
        Ok(match letter {
            't' => Escape::Letter('\t'),
            'n' => Escape::Letter('\n'),
            'r' => Escape::Letter('\r'),
            'f' => Escape::Letter('\x0c'),
            'a' => Escape::Letter('\x07'),
            'e' => Escape::Letter('\x1b'),
            '0' => {
                let most = if self.rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                coded(self.take(most, |digit| digit.is_digit(8)), 8, true)?
            }
            'x' if self.eat("{") => coded(self.take(usize::MAX, is_hex), 16, self.eat("}"))?,
            'x' | 'u' => {
                let length = if letter == 'x' { 2 } else { 4 };
                let digits = self.take(length, is_hex);
                coded(digits, 16, digits.len() == length)?
            }
            'A' => Escape::Anchor(Anchor::Start),
            'z' => Escape::Anchor(Anchor::End),
            'Z' => Escape::Anchor(Anchor::LastLineEnd),
            'b' => Escape::Anchor(Anchor::WordEdge),
            'B' => Escape::Anchor(Anchor::NoWordEdge),
            '1'..='9' | 'k' => return lacks("a back-reference"),
            _ if letter.is_ascii_alphabetic() => Escape::Class(self.named_class(letter)?),
            _ => Escape::Letter(letter),
        })
    }

    /// A capital `letter` stands for all that the small one does not.
    fn named_class(&mut self, letter: char) -> Result<Class> {
        let small = letter.to_ascii_lowercase().to_string();
        let braced = if small == "p" { self.rest.split_inclusive('}').next().unwrap_or_default() } else { "" };
        self.eat(braced);
        let class = Class::named(if braced.starts_with('{') { braced } else { &small });
        let class = self.cased(class.map_or_else(|| lacks(&format!("`\\{letter}{braced:.20}`")), Ok)?);
        Ok(if letter.is_uppercase() { class.complement() } else { class })
    }
}
