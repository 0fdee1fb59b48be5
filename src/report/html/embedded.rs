//! A report as a part of another page, such as a notebook.

/// The findings on a `page` that one of the writers here has made, with styles that reach nothing around them.
pub fn embedded(page: &str) -> String {
    // Users' text is escaped, so each of these marks is the page's own.
    let between = |start: &str, end: &str| {
        let rest = page.split_once(start).map_or(page, |(_, rest)| rest);
        rest.split_once(end).map_or(rest, |(part, _)| part)
    };
    let styles = between("<style>", "</style>").replacen("body {", "& {", 1);
    let findings = between("</h1>", "<h2>Program</h2>");
    // A notebook has styles of its own for these elements, and may have a dark theme.
    let resets = "p, h2, h3, pre, table, th, td { color: inherit; } tr { background: none !important; }";
    let frame = "& { margin: 0; padding: 0.5rem 1rem 1rem; border-radius: 8px; font-size: 14px; } \
                 && h2 { margin: 1.25rem 0 0.5rem; font-size: 1.1rem; } && figure { margin: 0; } \
                 && pre { margin: 0; padding: 0.8rem 1rem; background: #fff; white-space: pre; }";
    format!("<div class=\"verger\"><style>.verger {{{resets}{styles}{frame}}}</style>{findings}</div>")
}
