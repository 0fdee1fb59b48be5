//! The Bayesian Interchange Format (Cozman 1998), in which Bayesian networks are published.
//!
//! A network is a vector of `{:name :values :parents :table}`, each node after its parents. A table has a level for each
//! parent in turn, and then the probability of each value.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::Data;
use super::budget::Budget;
use super::tape::{Shape, Writer};
use crate::datum::Datum;
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};

const PUNCTUATION: &str = "{}()[];|,";
/// Published tables are rounded, so a row may miss a sum of 1 by this much.
const ROUNDING: f64 = 0.05;
/// Each parent adds a level to its child's table.
const MOST_PARENTS: usize = 64;

/// A name, a number or a mark of punctuation. It is empty and not quoted at the end of the text.
#[derive(Clone)]
struct Token<'a> {
    text: &'a str,
    is_quoted: bool,
    range: Range<usize>,
}

struct Node<'a> {
    name: Token<'a>,
    values: IndexMap<&'a str, (), FxBuildHasher>,
    parents: Vec<usize>,
    /// Row by row, with the last parent varying fastest. It is empty until it has been read.
    table: Vec<f64>,
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    writer: Writer<'a>,
    next: Token<'a>,
    nodes: IndexMap<&'a str, Node<'a>, FxBuildHasher>,
    entries: usize,
}

pub fn read(source: &Arc<Source>, budget: Budget) -> Result<Data> {
    let start = Token { text: "", is_quoted: false, range: 0..0 };
    let writer = Writer::new(source, budget);
    let mut reader = Reader { source, writer, next: start.clone(), nodes: IndexMap::default(), entries: 0 };
    // A table may come before the variables that it names, so the text is read twice.
    for wanted in ["variable", "probability"] {
        reader.next = start.clone();
        reader.take()?;
        while !reader.next.is("") {
            match reader.take()? {
                word if word.is(wanted) && wanted == "variable" => reader.variable()?,
                word if word.is(wanted) => reader.probability()?,
                word if word.is("network") || word.is("variable") || word.is("probability") => reader.skip_past("}")?,
                word if word.is(";") => {}
                other => return Err(reader.unexpected(&other, "`network`, `variable` or `probability`")),
            }
        }
    }
    reader.write()?;
    Ok(Data::nested(source, reader.writer))
}

impl Token<'_> {
    fn is(&self, text: &str) -> bool {
        !self.is_quoted && self.text.eq_ignore_ascii_case(text)
    }

    fn is_word(&self) -> bool {
        self.is_quoted || !PUNCTUATION.contains(self.text)
    }
}

impl<'a> Reader<'a> {
    fn fault(&self, token: &Token, message: String) -> Fault {
        Fault::new(message).at(&Span::new(self.source, token.range.clone()))
    }

    fn unexpected(&self, token: &Token, wanted: &str) -> Fault {
        let found = if token.is("") { "the file ends".into() } else { format!("it has `{}`", token.text) };
        self.fault(token, format!("a network in BIF needs {wanted} here, but {found}"))
    }

    /// Gives the next token, and finds the one after it. Commas count as spaces.
    fn take(&mut self) -> Result<Token<'a>> {
        let text = self.source.text();
        let mut rest = &text[self.next.range.end..];
        loop {
            rest = rest.trim_start_matches(|letter: char| letter.is_whitespace() || letter == ',');
            rest = match rest.get(..2) {
                Some("//") => rest.trim_start_matches(|letter| letter != '\n' && letter != '\r'),
                Some("/*") => rest[2..].split_once("*/").ok_or_else(|| self.unclosed(rest, "comment"))?.1,
                _ => break,
            };
        }
        let start = text.len() - rest.len();
        let ends_word = |(at, letter): &(usize, char)| {
            letter.is_whitespace()
                || PUNCTUATION.contains(*letter)
                || matches!(rest.get(*at..at + 2), Some("//" | "/*"))
        };
        let token = if let Some(inside) = rest.strip_prefix('"') {
            let (word, _) = inside.split_once('"').ok_or_else(|| self.unclosed(rest, "name"))?;
            Token { text: word, is_quoted: true, range: start..start + word.len() + 2 }
        } else {
            let length = rest.char_indices().find(ends_word).map_or(rest.len(), |(at, _)| at.max(1));
            Token { text: &rest[..length], is_quoted: false, range: start..start + length }
        };
        Ok(std::mem::replace(&mut self.next, token))
    }

    fn unclosed(&self, rest: &str, what: &str) -> Fault {
        let start = self.source.text().len() - rest.len();
        Fault::new(format!("this {what} is never closed")).at(&Span::new(self.source, start..start + 1))
    }

    fn expect(&mut self, text: &str) -> Result<Token<'a>> {
        let token = self.take()?;
        if token.is(text) { Ok(token) } else { Err(self.unexpected(&token, &format!("`{text}`"))) }
    }

    fn word(&mut self, wanted: &str) -> Result<Token<'a>> {
        let token = self.take()?;
        if token.is_word() { Ok(token) } else { Err(self.unexpected(&token, wanted)) }
    }

    /// The words before the next mark of punctuation.
    fn words(&mut self) -> Result<Vec<Token<'a>>> {
        let mut words = Vec::new();
        while self.next.is_word() {
            self.writer.check(words.len() * 2 * size_of::<Token>())?;
            words.push(self.take()?);
        }
        Ok(words)
    }

    /// Skips to the first `end` that no brace encloses.
    fn skip_past(&mut self, end: &str) -> Result<()> {
        let mut depth = 0;
        loop {
            let token = self.take()?;
            depth += i64::from(token.is("{")) - i64::from(token.is("}"));
            if token.is(end) && depth <= 0 {
                return Ok(());
            }
            if token.is("") {
                return Err(self.unexpected(&token, &format!("`{end}`")));
            }
        }
    }

    /// The token that starts the next entry of a block, unless the block ends.
    fn entry(&mut self) -> Result<Option<Token<'a>>> {
        loop {
            match self.take()? {
                token if token.is("property") => self.skip_past(";")?,
                token if token.is(";") => {}
                token => return Ok(Some(token).filter(|token| !token.is("}"))),
            }
        }
    }

    fn variable(&mut self) -> Result<()> {
        let (name, mut values) = (self.word("a name")?, IndexMap::default());
        self.expect("{")?;
        while let Some(entry) = self.entry()? {
            if !entry.is("type") || !values.is_empty() {
                return Err(self.unexpected(&entry, "one `type`, a `property` or `}`"));
            }
            self.expect("discrete")?;
            self.expect("[")?;
            let count = self.word("the number of values")?;
            self.expect("]")?;
            self.expect("{")?;
            for value in self.words()? {
                if values.insert(value.text, ()).is_some() {
                    return Err(self.fault(&value, format!("{} has the value {} twice", name.text, value.text)));
                }
            }
            self.expect("}")?;
            if count.text.parse() != Ok(values.len()) {
                let fault =
                    self.fault(&count, format!("{} has {} values, not {}", name.text, values.len(), count.text));
                return Err(fault.help("a value with a space in it goes in double quotes"));
            }
        }
        if values.is_empty() || self.nodes.contains_key(name.text) {
            let trouble = if values.is_empty() { "has no values" } else { "is declared twice" };
            return Err(self.fault(&name, format!("the variable {} {trouble}", name.text)));
        }
        self.nodes.insert(name.text, Node { name, values, parents: Vec::new(), table: Vec::new() });
        self.writer.check(self.nodes.len() * 4 * size_of::<Node>())
    }

    fn number_of(&self, name: &Token) -> Result<usize> {
        self.nodes
            .get_index_of(name.text)
            .ok_or_else(|| self.fault(name, format!("no variable is called {}", name.text)))
    }

    fn probability(&mut self) -> Result<()> {
        self.expect("(")?;
        let name = self.word("a name")?;
        if self.next.is("|") {
            self.take()?;
        }
        let (child, mut parents) = (self.number_of(&name)?, Vec::new());
        for parent in self.words()? {
            let number = self.number_of(&parent)?;
            if parents.contains(&number) || parents.len() == MOST_PARENTS {
                return Err(self.fault(&parent, format!("{} is one parent too many for {}", parent.text, name.text)));
            }
            parents.push(number);
        }
        self.expect(")")?;
        self.expect("{")?;
        if !self.nodes[child].table.is_empty() {
            return Err(self.fault(&name, format!("{} has a second table", name.text)));
        }
        let table = self.table(&name, self.nodes[child].values.len(), &parents)?;
        (self.nodes[child].parents, self.nodes[child].table) = (parents, table);
        Ok(())
    }

    /// The entries of the table of `name`, which has `width` values, up to the end of its block.
    fn table(&mut self, name: &Token, width: usize, parents: &[usize]) -> Result<Vec<f64>> {
        let rows = parents.iter().fold(1, |rows: usize, &parent| rows.saturating_mul(self.nodes[parent].values.len()));
        self.entries = self.entries.saturating_add(rows.saturating_mul(width));
        self.writer.check(self.entries.min(usize::MAX >> 8) * 2 * size_of::<Datum>())?;
        let (mut table, mut default) = (vec![f64::NAN; rows * width], None);
        while let Some(entry) = self.entry()? {
            let given = if entry.is("(") {
                let row = self.row(parents)?;
                vec![(row, self.numbers(&entry, width)?)]
            } else if entry.is("table") {
                // In a whole table, the variable's own value varies slowest.
                let numbers = self.numbers(&entry, rows * width)?;
                (0..rows).map(|row| (row, numbers[row..].iter().step_by(rows).copied().collect())).collect()
            } else if entry.is("default") && default.is_none() {
                let numbers = self.numbers(&entry, width)?;
                self.check_sum(&entry, name, &numbers)?;
                default = Some(numbers);
                continue;
            } else {
                return Err(self.unexpected(&entry, "`table`, one `default`, values in brackets or `}`"));
            };
            for (row, numbers) in given {
                self.check_sum(&entry, name, &numbers)?;
                if !table[row * width].is_nan() {
                    return Err(self.fault(&entry, format!("the table of {} has this row twice", name.text)));
                }
                table[row * width..][..width].copy_from_slice(&numbers);
            }
        }
        for (row, numbers) in table.chunks_mut(width).enumerate().filter(|(_, numbers)| numbers[0].is_nan()) {
            let lack = || format!("the table of {} has no row for ({})", name.text, self.describe(parents, row));
            numbers.copy_from_slice(default.as_ref().ok_or_else(|| self.fault(name, lack()))?);
        }
        Ok(table)
    }

    /// The number of the row whose values of `parents` come next.
    fn row(&mut self, parents: &[usize]) -> Result<usize> {
        let mut row = 0;
        for &parent in parents {
            let value = self.word(&format!("a value of {}", self.nodes[parent].name.text))?;
            let Node { name, values, .. } = &self.nodes[parent];
            let unknown = || self.fault(&value, format!("{} has no value {}", name.text, value.text));
            row = row * values.len() + values.get_index_of(value.text).ok_or_else(unknown)?;
        }
        self.expect(")").map(|_| row)
    }

    fn describe(&self, parents: &[usize], mut row: usize) -> String {
        let mut values = Vec::new();
        for node in parents.iter().rev().map(|&parent| &self.nodes[parent]) {
            values.extend(node.values.keys().nth(row % node.values.len()));
            row /= node.values.len();
        }
        values.into_iter().rev().collect::<Vec<&str>>().join(", ")
    }

    /// The `count` probabilities of an `entry`.
    fn numbers(&mut self, entry: &Token, count: usize) -> Result<Vec<f64>> {
        let words = self.words()?;
        if words.len() != count {
            let fault = self.fault(entry, format!("this needs {count} probabilities, but has {}", words.len()));
            return Err(fault.help("write each with a decimal point, and end them with `;`"));
        }
        let number = |word: &Token| {
            let number = word.text.parse().ok().filter(|number| (0.0..=1.0 + ROUNDING).contains(number));
            number.ok_or_else(|| self.unexpected(word, "a probability, from 0 to 1,"))
        };
        words.iter().map(number).collect()
    }

    fn check_sum(&self, entry: &Token, name: &Token, row: &[f64]) -> Result<()> {
        let sum: f64 = row.iter().sum();
        if (sum - 1.0).abs() <= ROUNDING {
            return Ok(());
        }
        Err(self.fault(entry, format!("a row of the table of {} sums to {sum:.3}, not to 1", name.text)))
    }

    /// The nodes in the order of the file, except that each waits for its parents.
    fn order(&self) -> Result<Vec<usize>> {
        let mut children = vec![Vec::new(); self.nodes.len()];
        let mut waits_for = Vec::from_iter(self.nodes.values().map(|node| node.parents.len()));
        for (number, node) in self.nodes.values().enumerate() {
            if node.table.is_empty() {
                return Err(self.fault(&node.name, format!("the variable {} has no table", node.name.text)));
            }
            node.parents.iter().for_each(|&parent| children[parent].push(number));
        }
        let mut ready: BinaryHeap<_> = (0..waits_for.len()).filter(|&node| waits_for[node] == 0).map(Reverse).collect();
        let mut order = Vec::new();
        while let Some(Reverse(node)) = ready.pop() {
            order.push(node);
            for &child in &children[node] {
                waits_for[child] -= 1;
                ready.extend((waits_for[child] == 0).then_some(Reverse(child)));
            }
        }
        // Going from a node that still waits to a parent that does, again and again, must end in a cycle.
        let waits = |node: &usize| waits_for[*node] > 0;
        let ancestors = std::iter::successors((0..waits_for.len()).find(waits), |&node| {
            self.nodes[node].parents.iter().copied().find(waits)
        });
        match ancestors.take(waits_for.len()).last().map(|node| &self.nodes[node].name) {
            Some(name) => {
                Err(self.fault(name, format!("{} is its own ancestor, so the network has a cycle", name.text)))
            }
            None => Ok(order),
        }
    }

    fn write(&mut self) -> Result<()> {
        if self.nodes.is_empty() {
            return Err(Fault::new(format!("{} declares no variable", self.source.name())));
        }
        self.writer.open(Shape::Vector);
        for number in self.order()? {
            let node = &self.nodes[number];
            let mut table: Vec<Datum> = node.table.iter().map(|&number| Datum::Float(number)).collect();
            for &level in node.parents.iter().chain([&number]).rev() {
                table = table.chunks(self.nodes[level].values.len()).map(|part| Datum::vector(part.to_vec())).collect();
            }
            let entries = [
                ("name", node.name.text.into()),
                ("values", Datum::vector(node.values.keys().map(|&value| value.into()))),
                ("parents", Datum::vector(node.parents.iter().map(|&parent| self.nodes[parent].name.text.into()))),
                ("table", table.remove(0)),
            ];
            self.writer.push(&Datum::map(entries.map(|(key, value)| (Datum::keyword(key), value))))?;
        }
        self.writer.close()
    }
}
