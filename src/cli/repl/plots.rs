//! Plots of any data in the terminal, under the names that Anglican's worksheets use.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use textplots::{Chart, Plot, Shape};
use verger::report::figures::{count, rounded, significant};
use verger::report::{Align, Columns, Look, Tone, bar, shorten};
use verger::{Datum, Fault, Result, Session, Source};

use crate::cli::terminal;

/// Each name with its parameters and what it does.
pub const DOCS: &[(&str, &str, &str)] = &[
    (
        "histogram",
        "values & options",
        "Draws how often numbers fall in equal bins (`:bins`), or how often other values occur.",
    ),
    ("bar-chart", "labels heights & options", "Draws a bar for each label. One map may stand for both arguments."),
    ("list-plot", "points & options", "Draws `[x y]` pairs, or numbers by their index. `:joined true` draws a line."),
    ("plot", "f [from to] & options", "Draws a function of one number."),
    ("compose", "& plots", "Does nothing, since each of the plots has been drawn already."),
];

const DEFINITIONS: &str = "
(defn plot [f [from to] & options]
  (let [xs (map #(+ from (* (- to from) (/ % 200.))) (range 201))]
    (apply list-plot (map (fn [x] [x (f x)]) xs) :joined true options)))
(defn compose [& plots])";

const MOST_BARS: usize = 60;
/// In lines.
const CHART_HEIGHT: u32 = 14;

type Draw = fn(&[Datum], &Choices, Look) -> Result<String>;

/// What the plots and the REPL tell each other.
#[derive(Default)]
pub struct Easel {
    drawn: AtomicBool,
    put_away: AtomicBool,
}

impl Easel {
    /// Whether anything has been drawn since this was last asked.
    pub fn take_drawn(&self) -> bool {
        self.drawn.swap(false, Ordering::Relaxed)
    }

    /// Does `work`, in which a plot is a fault.
    pub fn put_away_for<T>(&self, work: impl FnOnce() -> T) -> T {
        self.put_away.store(true, Ordering::Relaxed);
        let outcome = work();
        self.put_away.store(false, Ordering::Relaxed);
        outcome
    }
}

pub fn register(session: &mut Session) -> Result<Arc<Easel>> {
    let shared = Arc::new(Easel::default());
    for (name, draw) in [("histogram", histogram as Draw), ("bar-chart", bar_chart), ("list-plot", list_plot)] {
        let easel = shared.clone();
        session.register_raw(name, move |arguments| {
            if easel.put_away.load(Ordering::Relaxed) {
                return Err(Fault::new("a plot of something random would be drawn anew in every run")
                    .help("enter the random expression alone to see its posterior"));
            }
            if arguments.first().is_some_and(|first| matches!(first, Datum::Opaque(_))) {
                return Err(Fault::new(format!("`{name}` needs data, but got {}", label(&arguments[0])))
                    .help("for a distribution d, draw (probabilities d) or (repeatedly 1000 #(sample* d))"));
            }
            let look = terminal::look();
            let first_option = arguments.iter().position(|argument| matches!(argument, Datum::Keyword(_)));
            let (data, options) = arguments.split_at(first_option.unwrap_or(arguments.len()));
            let drawing = draw(data, &Choices(options), look)
                .map_err(|fault| Fault::new(format!("`{name}` needs {}", fault.message)))?;
            let title = Choices(options).get("plot-title").map(|title| look.paint(Tone::Strong, &label(title)) + "\n");
            // The value that is printed next meets any trouble with the output, and reports it.
            _ = terminal::print(&(title.unwrap_or_default() + &drawing));
            easel.drawn.store(true, Ordering::Relaxed);
            Ok(Datum::Nil)
        });
    }
    session.load(&Source::new("<plots>", DEFINITIONS)).map(|()| shared)
}

/// Keywords and their values. Those that only a graphical plot could honour are ignored.
struct Choices<'a>(&'a [Datum]);

impl Choices<'_> {
    fn get(&self, name: &str) -> Option<&Datum> {
        self.0.chunks_exact(2).find(|pair| pair[0] == Datum::keyword(name)).map(|pair| &pair[1])
    }
}

fn label(value: &Datum) -> String {
    shorten(
        &value
            .to_serde::<String>()
            .ok()
            .filter(|_| matches!(value, Datum::Str(_)))
            .unwrap_or_else(|| value.to_string()),
        60,
    )
}

fn items(data: &Datum) -> Result<Vec<Datum>> {
    let items = match data {
        Datum::Map(entries) => entries.iter().map(|(key, value)| Datum::vector([key.clone(), value.clone()])).collect(),
        Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => items.to_vec(),
        other => return Err(Fault::new(format!("a collection, but got {}", label(other)))),
    };
    if items.is_empty() { Err(Fault::new("something to draw, but got nothing")) } else { Ok(items) }
}

fn number(value: &Datum) -> Result<f64> {
    value.as_f64().ok_or_else(|| Fault::new(format!("numbers, but got {}", label(value))))
}

/// The least and the greatest, kept apart so that they make a scale.
fn extent(numbers: impl Iterator<Item = f64>) -> Result<(f64, f64)> {
    match numbers.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), x| (low.min(x), high.max(x))) {
        (low, high) if low == high => Ok((low - 0.5 * low.abs().max(1.0), high + 0.5 * low.abs().max(1.0))),
        (low, high) if (high - low).is_finite() => Ok((low, high)),
        _ => Err(Fault::new("finite numbers")),
    }
}

fn left_out(missing: usize, look: Look) -> String {
    if missing == 0 {
        String::new()
    } else {
        look.paint(Tone::Faint, &format!("  {} not finite", count(missing))) + "\n"
    }
}

fn bars(rows: &[(String, f64)], look: Look) -> String {
    let greatest =
        rows.iter().map(|row| row.1.abs()).filter(|height| height.is_finite()).fold(f64::MIN_POSITIVE, f64::max);
    let mut table = Columns::new([("", Align::Right), ("", Align::Point), ("", Align::Left)]);
    for (name, height) in rows.iter().take(MOST_BARS) {
        let drawn = bar((height.abs() / greatest).min(1.0), look.width.min(100) / 2);
        let tone = if *height < 0.0 { Tone::Alarm } else { Tone::Chart };
        table.row([
            (shorten(name, look.width / 3), Tone::Plain),
            (significant(*height, 3), Tone::Faint),
            (drawn, tone),
        ]);
    }
    if rows.len() > MOST_BARS {
        table.aside(format!("and {} more", count(rows.len() - MOST_BARS)));
    }
    table.render(look, &[])
}

fn histogram(data: &[Datum], choices: &Choices, look: Look) -> Result<String> {
    let [data] = data else { return Err(Fault::new("one collection of values")) };
    let mut values = items(data)?;
    values.sort();
    let tallies: Vec<_> = values.chunk_by(Datum::eq).map(|equal| (label(&equal[0]), equal.len() as f64)).collect();
    let are_few = tallies.len() <= 30
        && choices.get("bins").is_none()
        && !values.iter().any(|value| matches!(value, Datum::Float(_)));
    let Some(numbers) = values.iter().map(Datum::as_f64).collect::<Option<Vec<_>>>().filter(|_| !are_few) else {
        return Ok(bars(&tallies, look));
    };
    let finite: Vec<_> = numbers.iter().copied().filter(|x| x.is_finite()).collect();
    let (low, high) = extent(finite.iter().copied())?;
    let wanted = choices.get("bins").and_then(Datum::as_f64).unwrap_or((finite.len() as f64).sqrt().clamp(4.0, 16.0));
    // Bins are as wide as a round number, so that their edges are easy to read and integers share them evenly.
    let rough = (high - low) / wanted.clamp(1.0, MOST_BARS as f64 - 2.0);
    let unit = 10f64.powf(rough.log10().floor());
    let width = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|times| times * unit)
        .find(|&width| width >= rough * 0.9)
        .unwrap_or(10.0 * unit);
    let place = |x: f64| (x / width + 1e-9).floor();
    let mut heights = vec![0.0; ((place(high) - place(low)) as usize).min(2 * MOST_BARS) + 1];
    let last = heights.len() - 1;
    finite.iter().for_each(|&x| heights[((place(x) - place(low)) as usize).min(last)] += 1.0);
    let edge = |bin: usize| rounded((place(low) + bin as f64) * width, width);
    let rows: Vec<_> = heights
        .iter()
        .enumerate()
        .map(|(bin, &height)| (format!("{} to {}", edge(bin), edge(bin + 1)), height))
        .collect();
    Ok(bars(&rows, look) + &left_out(numbers.len() - finite.len(), look))
}

fn bar_chart(data: &[Datum], _: &Choices, look: Look) -> Result<String> {
    let pairs: Vec<_> = match data {
        [Datum::Map(entries)] => entries.to_vec(),
        [labels, heights] if items(labels)?.len() == items(heights)?.len() => {
            items(labels)?.into_iter().zip(items(heights)?).collect()
        }
        _ => return Err(Fault::new("labels and as many heights, or a map")),
    };
    let rows: Vec<_> = pairs.iter().map(|(name, height)| Ok((label(name), number(height)?))).collect::<Result<_>>()?;
    Ok(bars(&rows, look))
}

fn list_plot(data: &[Datum], choices: &Choices, look: Look) -> Result<String> {
    let [data] = data else { return Err(Fault::new("one collection of points")) };
    let point = |(index, item): (usize, &Datum)| match item.as_slice() {
        Some([x, y]) => Ok((number(x)?, number(y)?)),
        _ => Ok((index as f64, number(item)?)),
    };
    let all: Vec<_> = items(data)?.iter().enumerate().map(point).collect::<Result<_>>()?;
    let points: Vec<_> = all.iter().filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
    let ((left, right), (bottom, top)) = (extent(points.iter().map(|it| it.0))?, extent(points.iter().map(|it| it.1))?);
    // The chart works in single precision, so it is given shares of each range.
    let shares: Vec<_> = points
        .iter()
        .map(|(x, y)| (((x - left) / (right - left)) as f32, ((y - bottom) / (top - bottom)) as f32))
        .collect();
    let is_joined = choices.get("joined").is_some_and(|joined| !matches!(joined, Datum::Nil | Datum::Bool(false)));
    let shape = if is_joined { Shape::Lines(&shares) } else { Shape::Points(&shares) };
    let columns = look.width.min(90) - 18;
    let mut chart = Chart::new_with_y_range(2 * columns as u32 - 1, 4 * CHART_HEIGHT - 1, 0.0, 1.0, 0.0, 1.0);
    let chart = chart.lineplot(&shape);
    chart.figures();
    let frame = chart.frame();
    let [left, right] = [left, right].map(|x| rounded(x, (right - left) / 100.0));
    let [bottom, top] = [bottom, top].map(|y| rounded(y, (top - bottom) / 100.0));
    let (margin, last) = (top.len().max(bottom.len()) + 2, frame.lines().count() - 1);
    let lines = frame.lines().enumerate().map(|(row, line)| {
        let tick = if row == 0 {
            &top
        } else if row == last {
            &bottom
        } else {
            ""
        };
        format!(
            "{} {}\n",
            look.paint(Tone::Faint, &format!("{tick:>margin$} │")),
            look.paint(Tone::Chart, line.trim_end())
        )
    });
    let room = columns.saturating_sub(left.len());
    let axis = format!("{0:margin$} └─{1}\n{0:margin$}   {left}{right:>room$}", "", "─".repeat(columns));
    Ok(lines.collect::<String>() + &look.paint(Tone::Faint, &axis) + "\n" + &left_out(all.len() - points.len(), look))
}
