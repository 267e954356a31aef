//! What the page's sections share.

use maud::{Markup, html};

use crate::report::mark::Mark;
use crate::report::overview::Source;
use crate::report::text::tables::Table;
use crate::wording::printable;

/// A table shows this many rows, and the others on a click, so that it does not push the next section out of sight.
const OPEN_ROWS: usize = 10;
/// More rows would stall a browser, and tell a reader nothing new.
const MAX_ROWS: usize = 1024;

/// maud escapes markup, but not control characters. A report may come from any file, so all its texts go through this.
pub fn text(text: impl AsRef<str>) -> String {
    printable(text.as_ref())
}

pub fn css_class(mark: Mark) -> &'static str {
    mark.into()
}

/// Names one of several reports.
pub fn file_and_time(Source { file, report }: Source<'_>) -> String {
    text(report.time.map_or(file.into(), |time| format!("{file}, {time}")))
}

pub fn table(table: &Table) -> Markup {
    let Some((headings, rows)) = table.split_first() else { return html! {} };
    long_table("plain", headings, rows, |row| html! { tr { @for cell in row { td { (text(cell)) } } } })
}

pub fn long_table<T>(
    class: &str,
    headings: &[impl AsRef<str>],
    items: &[T],
    row: impl Fn(&T) -> Markup,
) -> Markup {
    let part = |items: &[T]| {
        html! {
            div.wide {
                table.(class) {
                    tr { @for heading in headings { th { (heading.as_ref()) } } }
                    @for item in items { (row(item)) }
                }
            }
        }
    };
    // A few rows more take no more room than the line that would hide them.
    let open_rows = if items.len() > OPEN_ROWS + OPEN_ROWS / 2 + 2 { OPEN_ROWS } else { items.len() };
    let (open, folded) = items[..items.len().min(MAX_ROWS)].split_at(open_rows);
    html! {
        (part(open))
        @if !folded.is_empty() {
            details { summary { (folded.len()) " more" } (part(folded)) }
        }
        @if items.len() > MAX_ROWS {
            p.aside { "These are the first " (MAX_ROWS) " of " (items.len()) ". The JSON has them all." }
        }
    }
}
