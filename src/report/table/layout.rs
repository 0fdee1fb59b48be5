//! Text on a terminal: styles, widths, and aligned columns.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::report::figures::count;

const GAP: usize = 2;

/// What the terminal can show.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    /// In columns.
    pub width: usize,
    /// Whether to use ANSI colours.
    pub colour: bool,
}

/// The part that some text plays, which sets its colour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    /// Figures and values.
    #[default]
    Plain,
    /// Names.
    Strong,
    /// Headers and asides.
    Faint,
    /// Bars and histograms.
    Chart,
    /// Good news.
    Good,
    /// Reasons for doubt.
    Alarm,
}

impl Look {
    /// `text` in the colour of `tone`.
    pub fn paint(self, tone: Tone, text: &str) -> String {
        let code = match tone {
            _ if !self.colour || text.is_empty() => return text.to_owned(),
            Tone::Plain => return text.to_owned(),
            Tone::Strong => "1",
            Tone::Faint => "2",
            Tone::Chart => "36",
            Tone::Good => "1;32",
            Tone::Alarm => "1;33",
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }

    /// Lines of `pieces`, joined by `between` and broken only there. Lines after the first are indented.
    pub fn wrap<'a>(self, pieces: impl IntoIterator<Item = &'a str>, between: &str, indent: usize) -> String {
        let (mut text, mut used) = (String::new(), indent);
        for piece in pieces {
            if !text.is_empty() && used + between.width() + piece.width() > self.width {
                text.extend(["\n", &" ".repeat(indent)]);
                used = indent;
            } else if !text.is_empty() {
                text.push_str(between);
                used += between.width();
            }
            text.extend(piece.chars().map(printable));
            used += piece.width();
        }
        text + "\n"
    }

    /// A wrapped paragraph that opens with a word such as `warning:`.
    pub fn remark(self, tone: Tone, opening: &str, text: &str) -> String {
        format!("{} {}", self.paint(tone, opening), self.wrap(text.split(' '), " ", opening.width() + 1))
    }
}

fn printable(letter: char) -> char {
    if letter.is_control() { char::REPLACEMENT_CHARACTER } else { letter }
}

/// `text` in at most `width` columns. What is cut off is counted, in characters.
pub fn shorten(text: &str, width: usize) -> String {
    let letters = || text.chars().map(printable);
    if text.width() <= width {
        return letters().collect();
    }
    let total = letters().count();
    let mut room = width.saturating_sub(count(total).len() + 4);
    let fits = |letter: &char| room.checked_sub(letter.width().unwrap_or(0)).map(|left| room = left).is_some();
    let kept: String = letters().take_while(fits).collect();
    format!("{kept}…(+{})", count(total - kept.chars().count()))
}

/// A name in at most `width` columns. It loses its middle, since the keys at its end tell it from its neighbours.
pub fn shorten_name(name: &str, width: usize) -> String {
    if name.width() <= width {
        return shorten(name, width);
    }
    let within = |letters: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        let fits = |letter: &char| room.checked_sub(letter.width().unwrap_or(0)).map(|left| room = left).is_some();
        letters.map(printable).take_while(fits).collect()
    };
    let start = within(&mut name.chars(), width / 4);
    let end = within(&mut name.chars().rev(), (width - width / 4).saturating_sub(1));
    start.iter().chain(&['…']).chain(end.iter().rev()).collect()
}

/// How a column lines up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// For text.
    Left,
    /// For counts.
    Right,
    /// On the decimal point.
    Point,
}

/// Rows of cells under optional headers. A column with nothing in it is left out.
pub struct Columns {
    columns: Vec<(String, Align)>,
    rows: Vec<Row>,
}

enum Row {
    Cells(Vec<(String, Tone)>),
    Aside(String),
}

impl Columns {
    /// A table with these headers.
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Align)>) -> Columns {
        Columns {
            columns: columns.into_iter().map(|(name, align)| (name.to_owned(), align)).collect(),
            rows: Vec::new(),
        }
    }

    /// Adds a row with a cell for each column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = (String, Tone)>) {
        self.rows.push(Row::Cells(cells.into_iter().collect()));
    }

    /// Adds a faint line that ignores the columns.
    pub fn aside(&mut self, text: String) {
        self.rows.push(Row::Aside(text));
    }

    /// The lines, indented. Each group of columns in `spare` is dropped, in that order, until the rest fit.
    pub fn render(&self, look: Look, spare: &[&[&str]]) -> String {
        let mut shapes: Vec<Shape> = (0..self.columns.len()).filter_map(|column| self.shape(column)).collect();
        for names in spare {
            if shapes.iter().map(|shape| GAP + shape.width).sum::<usize>() > look.width {
                shapes.retain(|shape| !names.contains(&self.columns[shape.column].0.as_str()));
            }
        }
        let line = |cell: &dyn Fn(&Shape) -> (usize, String, Tone)| {
            let (mut line, mut owed) = (String::new(), 0);
            for shape in &shapes {
                let (before, text, tone) = cell(shape);
                line.extend([" ".repeat(owed + GAP + before), look.paint(tone, &text)]);
                owed = shape.width.saturating_sub(before + text.width());
            }
            line.trim_end().to_owned() + "\n"
        };
        let header = line(&|shape| {
            let (name, align) = &self.columns[shape.column];
            (if *align == Align::Left { 0 } else { shape.width - name.width() }, name.clone(), Tone::Faint)
        });
        let rows = self.rows.iter().map(|row| match row {
            Row::Aside(text) => format!("{:GAP$}{}\n", "", look.paint(Tone::Faint, text)),
            Row::Cells(cells) => line(&|shape| {
                let (text, tone) = &cells[shape.column];
                (shape.point - split(text, self.columns[shape.column].1).0, text.clone(), *tone)
            }),
        });
        (header != "\n").then_some(header).into_iter().chain(rows).collect()
    }

    fn shape(&self, column: usize) -> Option<Shape> {
        let (name, align) = &self.columns[column];
        let (mut whole, mut fraction) = (0, 0);
        for row in &self.rows {
            if let Row::Cells(cells) = row {
                let parts = split(&cells[column].0, *align);
                (whole, fraction) = (whole.max(parts.0), fraction.max(parts.1));
            }
        }
        let width = name.width().max(whole + fraction);
        let point = if *align == Align::Left { 0 } else { width - fraction };
        (whole + fraction > 0).then_some(Shape { column, width, point })
    }
}

struct Shape {
    column: usize,
    width: usize,
    /// Where in the column its cells line up.
    point: usize,
}

/// The widths before and after the place at which a cell lines up.
fn split(text: &str, align: Align) -> (usize, usize) {
    let at = match align {
        Align::Left => 0,
        Align::Right => text.len(),
        Align::Point => text.find(['.', 'e']).unwrap_or(text.len()),
    };
    (text[..at].width(), text[at..].width())
}
