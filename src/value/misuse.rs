//! The uses of a file's values that would give a wrong answer in silence, and their faults.
//!
//! An absent key gives nil, which `if` takes for false. A 0 or a "no" counts as true, and no text equals a keyword.

use super::marks::{ColumnNotes, FileNotes, Role};
use super::{Heap, Tag, Value};
use crate::datum::Symbol;
use crate::fault::{Fault, Result, nearest};

impl ColumnNotes {
    fn subject(&self, file: &FileNotes) -> String {
        let name = file.header.source().name();
        self.key.map_or_else(|| name.into(), |key| format!(":{key} in {name}"))
    }
}

impl Heap<'_> {
    /// What `value` means as a test.
    #[inline]
    pub fn truth(&self, value: Value) -> Result<bool> {
        match value.role() {
            Some(Role::Denial | Role::Stray) => Err(self.not_a_test(value)),
            _ => Ok(value.is_truthy()),
        }
    }

    /// The fault of taking a suspect value for true or false.
    #[cold]
    pub fn not_a_test(&self, cell: Value) -> Fault {
        if let Some(fault) = cell.stray_fault() {
            return fault;
        }
        let ((file, column), shown) = (cell.source(), self.describe(cell));
        let subject = column.subject(file);
        let place = column.denial.as_ref().unwrap_or(&file.header);
        let test = if cell.is_number() { "(= 1 x)".into() } else { format!("(not= {shown} x)") };
        Fault::new(format!("the program takes {subject} for true or false, but {shown} counts as true"))
            .note("only false and nil are false", place)
            .help(format!("compare it, as in {test}, or ask if it is there with `some?` or `when-some`"))
    }

    /// Fails if two values that are not `=` differ only for how a file has spelt one of them.
    #[inline]
    pub fn check_unequal(&self, a: Value, b: Value) -> Result<()> {
        if a.tag() == b.tag() || !a.is_marked() && !b.is_marked() {
            return Ok(());
        }
        self.check_cell_against(a, b)?;
        self.check_cell_against(b, a)
    }

    fn check_cell_against(&self, cell: Value, other: Value) -> Result<()> {
        if !cell.may_clash_with(other) {
            return self.check_numeral(cell, other);
        }
        if !other.is(Tag::Keyword) {
            return Err(self.not_a_test(cell));
        }
        let (file, column) = cell.source();
        let Some(fault) = self.text_for_keyword(cell, other) else { return Ok(()) };
        Err(fault.note(format!("the text is from {}", column.subject(file)), &file.header))
    }

    /// Fails if `cell` is a file's text that spells the number or the boolean `other`, as a label may.
    fn check_numeral(&self, cell: Value, other: Value) -> Result<()> {
        let is_comparable = cell.is_marked() && (other.is_number() || other.is(Tag::Bool));
        let Some(text) = is_comparable.then(|| self.text(cell)).flatten() else { return Ok(()) };
        let is_spelt = match self.number(other) {
            Some(number) => text.trim().parse() == Ok(number),
            None => text.to_lowercase().parse() == Ok(other.is_truthy()),
        };
        if !is_spelt {
            return Ok(());
        }
        let (file, column) = cell.source();
        Err(Fault::new(format!("the string {} never equals {}", self.describe(cell), self.describe(other)))
            .note(format!("{} is text", column.subject(file)), &file.header)
            .help("compare it with a string, or convert it with `parse-long` or `parse-double`"))
    }

    /// The fault of comparing a string with a keyword of much the same name.
    fn text_for_keyword(&self, string: Value, keyword: Value) -> Option<Fault> {
        let (text, name) = (self.text(string)?, keyword.as_name()?);
        let message = || format!("the string {} never equals the keyword :{name}", self.describe(string));
        let help = "a file's texts are strings, and its keys keywords: convert one with `keyword` or `name`";
        are_alike(&text, name.name()).then(|| Fault::new(message()).help(help))
    }

    /// Whether a look-up of an atom that no key of this flat map is the same as has more to do than give its default.
    #[inline(always)]
    pub fn may_miss_wrongly(&self, map: Value, key: Value) -> bool {
        self.may_be_spelt_otherwise(map, key) || self.file_of(map).is_some()
    }

    /// Fails if a map or set lacks `key` only for how a file has spelt something.
    #[inline(always)]
    pub fn check_absent(&self, table: Value, key: Value) -> Result<()> {
        let is_plain = |cells: &[Value]| !cells.iter().fold(key.is_marked(), |any, cell| any | cell.is_marked());
        let is_flat = table.is(Tag::Map) || table.is(Tag::Set);
        if is_flat && self.file_of(table).is_none() && is_plain(self.cells(table)) {
            return Ok(());
        }
        self.check_spelling_of_absent(table, key)
    }

    fn check_spelling_of_absent(&self, table: Value, key: Value) -> Result<()> {
        let file = self.file_of(table);
        if let Some((_, fault)) = file.and_then(|file| file.unreadable.iter().find(|column| key.is_named(column.0))) {
            return Err(as_note(fault));
        }
        let is_text_for_key = file.is_some() && key.is(Tag::Str);
        let clashes =
            |own: Value| (key.is_marked() || own.is_marked()) && (key.may_clash_with(own) || own.may_clash_with(key));
        // A few keys stand for all those of a trie, so that a miss is quick.
        if !is_text_for_key && !self.some_keys(table).any(clashes) {
            return Ok(());
        }
        for own in self.entries(table).into_iter().step_by(if table.is_map() { 2 } else { 1 }) {
            self.check_unequal(own, key)?;
            if let Some(file) = file.filter(|_| own.is(Tag::Keyword))
                && let Some(fault) = self.text_for_keyword(key, own)
            {
                return Err(fault.note(FileNotes::listing(&file.keys), &file.header));
            }
        }
        Ok(())
    }

    /// Fails if `map`, which lacks `key` and has no default for it, is from a file that has that key nowhere.
    ///
    /// Any map but a table's row may serve as a dictionary, so there it takes a key that is [`Value::spelt_out`].
    #[inline]
    pub fn check_misspelt(&self, map: Value, key: Value) -> Result<()> {
        match (self.file_of(map), key.as_name().filter(|_| key.is(Tag::Keyword))) {
            (Some(file), Some(name)) if (file.is_table || key.is_marked()) && !file.keys.contains(&name) => {
                Err(file.lacks(name))
            }
            _ => Ok(()),
        }
    }

    /// Fails if `map` is a row that lacks some of its cells, and so cannot be used whole.
    pub fn check_whole(&self, map: Value) -> Result<()> {
        self.file_of(map).and_then(|file| file.unreadable.first()).map_or(Ok(()), |(_, fault)| Err(as_note(fault)))
    }
}

impl Value {
    /// Whether this is a cell that `other` may have been meant to equal, though it is of another kind.
    #[inline]
    fn may_clash_with(self, other: Value) -> bool {
        let Some(role) = self.role() else { return false };
        match other.tag() {
            Tag::Keyword => self.is(Tag::Str),
            Tag::Bool => role != Role::Plain,
            _ => role == Role::Stray && self.is(Tag::Str) && other.is_number(),
        }
    }

    fn is_named(self, name: Symbol) -> bool {
        self.is(Tag::Keyword) && self.as_name() == Some(name)
    }

    /// The fault of using this, if it is a cell that is unlike the rest of its column.
    pub fn stray_fault(self) -> Option<Fault> {
        (self.role()? == Role::Stray).then(|| self.source().1.stray.as_ref().map(as_note))?
    }
}

/// A cell's fault with the cell as a note, so that the machine can point it at the program.
fn as_note(fault: &Fault) -> Fault {
    let mut moved = Fault::new(&fault.message);
    if let Some(cell) = &fault.span {
        moved = moved.note(fault.label.as_deref().unwrap_or("it is in the data here"), cell);
    }
    fault.help.iter().fold(moved, Fault::help)
}

impl FileNotes {
    #[cold]
    fn lacks(&self, key: Symbol) -> Fault {
        let help = match self.likeliest(key) {
            Some(near) => format!("did you mean :{near}?"),
            None => format!("if it may be absent, give it a default, as in (get row :{key} nil)"),
        };
        Fault::new(format!("no row of {} has the key :{key}", self.header.source().name()))
            .note(FileNotes::listing(&self.keys), &self.header)
            .help(help)
    }

    /// The key that `key` is most likely a slip for.
    fn likeliest(&self, key: Symbol) -> Option<&'static str> {
        let names = || self.keys.iter().map(|key| key.name());
        // Any two short names are a slip apart.
        let slip = || nearest(key.name(), names()).filter(|_| key.name().len() > 2);
        // A heading often goes on with its unit.
        let has_unit = |name: &&str| name.strip_prefix(key.name()).is_some_and(|rest| rest.starts_with(['-', '_']));
        names().find(|name| are_alike(name, key.name())).or_else(|| names().find(has_unit)).or_else(slip)
    }
}

/// Whether two names differ only in case and in what parts their words.
fn are_alike(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|letter| !"-_ :".contains(*letter)).flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}
