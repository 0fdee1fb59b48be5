//! Many data that differ only in a few choices, each kept as the bits of its choices.
//!
//! The states of a filter take a word or two in this form, and hundreds as data. They can be printed from it directly.

use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::Datum;
use super::print::{LIST, MAP, SET, VECTOR};

/// A part whose fields lie within so many bits keeps each of its values, with its text.
const WIDEST_TABLE: usize = 8;

/// Some bits of a key, which lie in one word.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Field {
    pub start: usize,
    pub width: usize,
}

impl Field {
    #[inline(always)]
    pub fn read(self, key: &[u64]) -> usize {
        (key[self.start / 64] >> (self.start % 64)) as usize & ((1 << self.width) - 1)
    }
}

/// What gives a datum for each key. Keys that differ in the fields that it reads for them give unequal data.
pub struct Template {
    form: Form,
    /// From the first to the last bit that it may read.
    bits: Range<usize>,
    /// For each value of those bits, unless they are many or the template lies inside one that has a table.
    table: Box<[OnceLock<(Datum, String)>]>,
}

enum Form {
    Fixed(Datum),
    Cases(Field, Vec<Template>),
    /// With the places of the members in the order in which they print.
    Collection(Collection, Vec<Member>, Vec<usize>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collection {
    List,
    Vector,
    Set,
    Map,
}

/// What a collection has if the key has `code` in `field`.
pub struct Member {
    pub field: Field,
    pub code: usize,
    /// What a map has it under, or in a set the member itself.
    pub name: Datum,
    pub value: Template,
}

impl Template {
    pub fn fixed(datum: Datum) -> Template {
        Template { form: Form::Fixed(datum), bits: 0..0, table: Box::default() }
    }

    /// The case whose number is in `field`. There is no such template if two cases could be equal.
    pub fn cases(field: Field, cases: Vec<Template>) -> Option<Template> {
        let mut examples = Vec::from_iter(cases.iter().map(Template::example));
        examples.sort_unstable();
        let may_tie = |pair: &[(Datum, bool)]| {
            pair[0].0 == pair[1].0 || (pair[0].1 || pair[1].1) && pair[0].0.rank() == pair[1].0.rank()
        };
        if examples.windows(2).any(may_tie) {
            return None;
        }
        let bits = hull(cases.iter().map(|case| (field, case)));
        Some(Template { form: Form::Cases(field, cases), bits, table: Box::default() })
    }

    /// Whichever `members` a sequence has must be its first.
    pub fn collection(kind: Collection, members: Vec<Member>) -> Template {
        let mut order = Vec::from_iter(0..members.len());
        order.sort_by_key(|&place| &members[place].name);
        let bits = hull(members.iter().map(|member| (member.field, &member.value)));
        Template { form: Form::Collection(kind, members, order), bits, table: Box::default() }
    }

    /// A datum of its kind, and whether it has others.
    fn example(&self) -> (Datum, bool) {
        match &self.form {
            Form::Fixed(datum) => (datum.clone(), false),
            Form::Cases(_, cases) => (cases[0].example().0, true),
            Form::Collection(kind, ..) => (kind.of(std::iter::empty()), true),
        }
    }

    /// Gives a table to each of the largest parts that can have one.
    fn tabulate(&mut self) {
        let Range { start, end } = self.bits;
        if end - start <= WIDEST_TABLE && (start == end || start / 64 == (end - 1) / 64) {
            self.table = (0..1 << (end - start)).map(|_| OnceLock::new()).collect();
            return;
        }
        match &mut self.form {
            Form::Fixed(_) => {}
            Form::Cases(_, cases) => cases.iter_mut().for_each(Template::tabulate),
            Form::Collection(_, members, _) => members.iter_mut().for_each(|member| member.value.tabulate()),
        }
    }

    #[inline]
    fn look_up(&self, key: &[u64]) -> Option<&(Datum, String)> {
        if self.table.is_empty() {
            return None;
        }
        let field = Field { start: self.bits.start, width: self.bits.end - self.bits.start };
        Some(self.table[field.read(key)].get_or_init(|| {
            let datum = self.build(key);
            let text = datum.to_string();
            (datum, text)
        }))
    }

    fn datum(&self, key: &[u64]) -> Datum {
        self.look_up(key).map_or_else(|| self.build(key), |known| known.0.clone())
    }

    fn build(&self, key: &[u64]) -> Datum {
        match &self.form {
            Form::Fixed(datum) => datum.clone(),
            Form::Cases(field, cases) => cases[field.read(key)].datum(key),
            Form::Collection(kind, members, _) => {
                let present = members.iter().filter(|member| member.is_in(key));
                kind.of(present.map(|member| (&member.name, member.value.datum(key))))
            }
        }
    }

    #[inline]
    fn print(&self, key: &[u64], text: &mut String) -> fmt::Result {
        match self.look_up(key) {
            Some((_, known)) => text.write_str(known),
            None => self.print_parts(key, text),
        }
    }

    fn print_parts(&self, key: &[u64], text: &mut String) -> fmt::Result {
        let (kind, members, order) = match &self.form {
            Form::Fixed(datum) => return write!(text, "{datum}"),
            Form::Cases(field, cases) => return cases[field.read(key)].print(key, text),
            Form::Collection(kind, members, order) => (*kind, members, order),
        };
        let [open, between, close] = kind.punctuation();
        text.push_str(open);
        for (turn, member) in order.iter().map(|&place| &members[place]).filter(|own| own.is_in(key)).enumerate() {
            if turn > 0 {
                between.chars().for_each(|letter| text.push(letter));
            }
            if kind == Collection::Map {
                super::print::write_whole(text, &member.name)?;
                text.push(' ');
            }
            member.value.print(key, text)?;
        }
        text.write_str(close)
    }

    /// Whether any datum that it gives may hold a double.
    fn holds_double(&self) -> bool {
        match &self.form {
            Form::Fixed(datum) => holds_double(datum),
            Form::Cases(_, cases) => cases.iter().any(Template::holds_double),
            Form::Collection(_, members, _) => {
                members.iter().any(|member| holds_double(&member.name) || member.value.holds_double())
            }
        }
    }
}

fn holds_double(datum: &Datum) -> bool {
    match datum {
        Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => items.iter().any(holds_double),
        Datum::Map(entries) => entries.iter().any(|(key, value)| holds_double(key) || holds_double(value)),
        Datum::Opaque(opaque) => holds_double(&opaque.parts),
        _ => matches!(datum, Datum::Float(_)),
    }
}

/// From the first to the last bit of some fields, and of the templates that go with them.
fn hull<'t>(parts: impl Iterator<Item = (Field, &'t Template)>) -> Range<usize> {
    let ranges = parts.flat_map(|(field, part)| [field.start..field.start + field.width, part.bits.clone()]);
    let join = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
    ranges.filter(|range| !range.is_empty()).reduce(join).unwrap_or_default()
}

impl Member {
    #[inline]
    fn is_in(&self, key: &[u64]) -> bool {
        self.field.width == 0 || self.field.read(key) == self.code
    }
}

impl Collection {
    fn of<'n>(self, members: impl Iterator<Item = (&'n Datum, Datum)>) -> Datum {
        match self {
            Collection::List => Datum::List(members.map(|member| member.1).collect()),
            Collection::Vector => Datum::vector(members.map(|member| member.1)),
            Collection::Set => Datum::set(members.map(|member| member.1)),
            Collection::Map => Datum::map(members.map(|(name, value)| (name.clone(), value))),
        }
    }

    fn punctuation(self) -> [&'static str; 3] {
        match self {
            Collection::List => LIST,
            Collection::Vector => VECTOR,
            Collection::Set => SET,
            Collection::Map => MAP,
        }
    }
}

/// Distinct data of one template.
#[derive(Clone)]
pub struct PackedData {
    template: Arc<Template>,
    /// So many `words` for each datum.
    keys: Vec<u64>,
    words: usize,
}

impl PackedData {
    pub fn new(mut template: Template, keys: Vec<u64>, words: usize) -> PackedData {
        template.tabulate();
        PackedData { template: Arc::new(template), keys, words }
    }

    pub fn len(&self) -> usize {
        self.keys.len() / self.words
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.keys[..])
    }

    fn key(&self, row: usize) -> &[u64] {
        &self.keys[row * self.words..][..self.words]
    }

    pub fn datum(&self, row: usize) -> Datum {
        self.template.datum(self.key(row))
    }

    pub fn data(&self) -> impl Iterator<Item = Datum> {
        (0..self.len()).map(|row| self.datum(row))
    }

    /// Adds the datum to `text`, as it would print itself.
    pub fn print(&self, row: usize, text: &mut String) -> fmt::Result {
        self.template.print(self.key(row), text)
    }

    pub fn holds_double(&self) -> bool {
        self.template.holds_double()
    }

    /// Those in `rows`, in that order.
    pub fn select(&self, rows: impl ExactSizeIterator<Item = usize>) -> PackedData {
        let mut keys = Vec::with_capacity(rows.len() * self.words);
        rows.for_each(|row| keys.extend(self.key(row).iter().copied()));
        PackedData { template: self.template.clone(), keys, words: self.words }
    }
}

impl fmt::Debug for PackedData {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_list().entries(self.data()).finish()
    }
}
