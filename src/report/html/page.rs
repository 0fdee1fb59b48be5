//! The markup of a page. All text passes through here, and is escaped; the charts escape their own.

use std::io::{self, Write};

use super::chart::Chart;
use crate::Source;

/// A longer caption is folded away.
const MOST_CAPTION_LINES: usize = 2;

pub(super) struct Page<W>(W);

impl<W: Write> Page<W> {
    pub(super) fn open(mut out: W, title: &str) -> io::Result<Page<W>> {
        writeln!(
            out,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\"/>\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"/>\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\"/>\n\
             <title>{}</title>\n<style>\n{}</style>\n</head>\n<body>",
            escaped(title),
            include_str!("page.css")
        )?;
        let mut page = Page(out);
        page.element("h1", "", title)?;
        Ok(page)
    }

    pub(super) fn element(&mut self, tag: &'static str, class: &'static str, text: &str) -> io::Result<()> {
        let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
        writeln!(self.0, "<{tag}{class}>{}</{tag}>", escaped(text))
    }

    pub(super) fn warnings(&mut self, warnings: &[String]) -> io::Result<()> {
        warnings.iter().try_for_each(|warning| self.element("p", "warning", &format!("Warning: {warning}.")))
    }

    pub(super) fn charts(&mut self, charts: impl IntoIterator<Item = Chart>) -> io::Result<()> {
        self.grid("charts", charts)
    }

    /// Two charts whose rows belong together.
    pub(super) fn pair(&mut self, charts: [Chart; 2]) -> io::Result<()> {
        self.grid("charts pair", charts)
    }

    fn grid(&mut self, class: &'static str, charts: impl IntoIterator<Item = Chart>) -> io::Result<()> {
        writeln!(self.0, "<div class=\"{class}\">")?;
        for chart in charts {
            let draw = |is_wide| chart.svg(is_wide).map_err(|error| io::Error::other(error.to_string()));
            // A narrow screen shows the second.
            let svg = if chart.is_wide { draw(true)? + &draw(false)? } else { draw(false)? };
            let class = if chart.is_wide { " class=\"wide\"" } else { "" };
            write!(self.0, "<figure{class} aria-label=\"{}\">\n{svg}<figcaption>", escaped(&chart.title))?;
            let is_folded = chart.caption.len() > MOST_CAPTION_LINES;
            write!(self.0, "{}", if is_folded { "<details><summary>The values</summary>" } else { "" })?;
            chart.caption.iter().try_for_each(|line| self.element("p", "", line))?;
            writeln!(self.0, "{}</figcaption></figure>", if is_folded { "</details>" } else { "" })?;
        }
        writeln!(self.0, "</div>")
    }

    pub(super) fn table(&mut self, headers: &[&str], rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
        writeln!(self.0, "<div class=\"scrolls\"><table>\n<tr>")?;
        headers.iter().try_for_each(|header| self.element("th", "", header))?;
        for row in rows {
            writeln!(self.0, "</tr><tr>")?;
            row.iter().try_for_each(|cell| self.element("td", "", cell))?;
        }
        writeln!(self.0, "</tr></table></div>")
    }

    pub(super) fn close(mut self, program: &Source) -> io::Result<()> {
        self.element("h2", "", "Program")?;
        self.element("pre", "", program.text())?;
        self.element("footer", "aside", concat!("Verger ", env!("CARGO_PKG_VERSION")))?;
        writeln!(self.0, "</body>\n</html>")
    }
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
