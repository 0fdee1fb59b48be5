//! Plots as SVG. Each carries its own title and key, so that it can be lifted out of the page.

use std::error::Error;
use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::*;

use crate::Datum;
use crate::report::axis::Axis;
use crate::report::table::{shorten, shorten_name};

const WIDEST_LABEL: usize = 24;

pub(super) type Point = (f64, f64);
pub(super) type Colour = RGBColor;

/// Okabe and Ito's colours, which most colour-blind readers can tell apart, with a brown for their yellow.
pub(super) const PALETTE: [Colour; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(120, 84, 40),
    RGBColor(40, 40, 40),
];
pub(super) const VIOLET: Colour = RGBColor(111, 66, 193);
pub(super) const BLUE: Colour = PALETTE[0];
pub(super) const GREY: Colour = RGBColor(150, 157, 166);
const INK: Colour = RGBColor(36, 41, 47);

const WIDTH: u32 = 480;
const PAGE_WIDTH: u32 = 1200;
const HEIGHT: u32 = 330;
/// About the width of a letter of a label, in pixels.
const LETTER: usize = 7;

pub(super) enum Mark {
    /// A line with a dot at each point.
    Curve(Vec<Point>, Colour),
    Line(Vec<Point>, Colour),
    Dot(Point, Colour),
    /// An outline to fill, and its opacity.
    Area(Vec<Point>, Colour, f64),
    /// Opposite corners, and an opacity.
    Block([Point; 2], Colour, f64),
}

pub(super) struct Chart {
    pub(super) title: String,
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) marks: Vec<Mark>,
    pub(super) key: Vec<(String, Colour)>,
    /// Lines of text to go under it.
    pub(super) caption: Vec<String>,
    /// Whether it has the width of the page, where that has several columns.
    pub(super) is_wide: bool,
    pub(super) height: u32,
}

impl Chart {
    pub(super) fn new(title: impl Into<String>, x: Axis, y: Axis) -> Chart {
        let (marks, key, caption) = Default::default();
        Chart { title: title.into(), x, y, marks, key, caption, is_wide: false, height: HEIGHT }
    }

    /// With the width of the page, or else of one column of it.
    pub(super) fn svg(&self, is_wide: bool) -> Result<String, Box<dyn Error>> {
        let (mut svg, width) = (String::new(), if is_wide { PAGE_WIDTH } else { WIDTH });
        self.draw(&SVGBackend::with_string(&mut svg, (width, self.height)).into_drawing_area())?;
        Ok(svg)
    }

    fn draw(&self, canvas: &DrawingArea<SVGBackend, plotters::coord::Shift>) -> Result<(), Box<dyn Error>> {
        let font = |size: u32| ("sans-serif", size).into_font().color(&INK);
        let page_width = canvas.dim_in_pixel().0 as usize;
        canvas.fill(&WHITE)?;
        let title = ("sans-serif", 20, FontStyle::Bold).into_font().color(&INK);
        canvas.draw_text(&shorten_name(&self.title, 50), &title, (12, 12))?;
        let (mut left, mut top) = (12, 36);
        for (name, colour) in &self.key {
            let name = shorten(name, 30);
            let width = (name.chars().count() * LETTER + 24) as i32;
            if left + width > page_width as i32 {
                (left, top) = (12, top + 17);
            }
            canvas.draw(&Rectangle::new([(left, top), (left + 9, top + 9)], colour.filled()))?;
            canvas.draw_text(&name, &font(16), (left + 13, top))?;
            left += width;
        }

        let widest = |axis: &Axis| axis.ticks.iter().map(|tick| tick.1.chars().count()).max().unwrap_or(0) * LETTER;
        let left = widest(&self.y) + if self.y.title.is_empty() { 14 } else { 34 };
        // Times can be long, so a series keeps the ticks that there is room for.
        let mut x = self.x.clone();
        if self.is_wide {
            let stride =
                (x.ticks.len() * (widest(&x) + 2 * LETTER)).div_ceil(page_width.saturating_sub(left).max(1)).max(1);
            x.ticks = x.ticks.into_iter().step_by(stride).collect();
        }
        let overhang = widest(&x) / 2;
        let mut plot = ChartBuilder::on(canvas)
            .margin(8)
            .margin_top(if self.key.is_empty() { top + 4 } else { top + 26 })
            .margin_right(overhang.max(30) as u32)
            .x_label_area_size(40)
            .y_label_area_size(left.max(overhang) as u32)
            .build_cartesian_2d(x, self.y.clone())?;
        plot.configure_mesh()
            .light_line_style(TRANSPARENT)
            .bold_line_style(GREY.mix(0.18))
            .axis_style(GREY)
            .label_style(font(16))
            .x_desc(&self.x.title)
            .y_desc(&self.y.title)
            .draw()?;
        let known = |points: &[Point]| points.iter().copied().filter(|point| !point.1.is_nan()).collect::<Vec<_>>();
        for mark in &self.marks {
            match mark {
                Mark::Curve(points, colour) => {
                    plot.draw_series(LineSeries::new(known(points), colour.filled().stroke_width(2)).point_size(3))?
                }
                Mark::Line(points, colour) => plot.draw_series(LineSeries::new(known(points), colour))?,
                Mark::Dot(point, colour) => plot.draw_series([Circle::new(*point, 3, colour.filled())])?,
                Mark::Area(outline, colour, opacity) => {
                    plot.draw_series([Polygon::new(known(outline), colour.mix(*opacity))])?
                }
                Mark::Block(corners, colour, opacity) => {
                    plot.draw_series([Rectangle::new(*corners, colour.mix(*opacity).filled())])?
                }
            };
        }
        Ok(canvas.present()?)
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.share(*value) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().map(|tick| tick.0).filter(|_| !hint.weight().allow_light_points()).collect()
    }

    fn range(&self) -> Range<f64> {
        self.low..self.high
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|tick| tick.0 == *value).map(|tick| tick.1.clone()).unwrap_or_default()
    }
}

/// An axis of values from the top down. Long ones are numbered, and spelt out in the caption that comes with it.
pub(super) fn value_axis<'a>(values: impl Iterator<Item = &'a Datum>, total: usize) -> (Axis, Vec<String>) {
    let mut names: Vec<String> = values.map(Datum::to_string).collect();
    let mut caption = Vec::new();
    if total > names.len() {
        caption.push(format!("The {} most probable of {total} values.", names.len()));
    }
    if names.iter().any(|name| name.chars().count() > WIDEST_LABEL) {
        for (number, name) in names.iter_mut().enumerate() {
            caption.push(format!("#{}: {}", number + 1, shorten(name, 1000)));
            *name = format!("#{}", number + 1);
        }
    }
    (Axis::named("", names).reversed(), caption)
}
