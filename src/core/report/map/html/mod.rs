//! One report or several as one web page, with no script and nothing to fetch. The faults come first.

mod drawing;
mod findings;
mod operations;
mod parts;
mod results;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::drawing::Drawing;
use self::parts::{table, text};
use super::grid::Map;
use super::listing::{cluster_title, report_table, tally};
use crate::report::overview::{Overview, Source};
use crate::report::step_report::Report;
use crate::report::text::headline;
use crate::report::text::origin::{job_or_step, origin};

pub fn page(report: &Report) -> String {
    let subject = job_or_step(report).map(|subject| format!(", {subject}")).unwrap_or_default();
    let body = html! {
        @if let Some(origin) = origin(report) { p.aside { (text(origin)) } }
        p { (text(headline(report))) }
        @if let Some(remark) = &report.remark { p { (text(remark)) } }
        (sections(&Overview::of_one(report), false))
    };
    document(&format!("fabric-check: {}{subject}", report.verdict), &body)
}

/// `unread` says of each other file why it is not drawn.
pub fn page_of_several(sources: &[Source<'_>], unread: &[String]) -> String {
    let overviews = Overview::of_each_cluster(sources);
    let unread_table: Vec<_> = ["File and cause"]
        .into_iter()
        .chain(unread.iter().map(String::as_str))
        .map(|cell| vec![cell.into()])
        .collect();
    let body = html! {
        p.aside {
            "Each port shows its newest result. A failure stays until a later check has passed the test that failed."
        }
        @if !unread.is_empty() {
            h2 { "Not drawn" }
            (table(&unread_table))
        }
        @for overview in &overviews {
            h1.cluster { (text(cluster_title(overview))) }
            (sections(overview, true))
            h2 { "Reports" }
            (table(&report_table(overview)))
        }
    };
    let title = tally(overviews.iter().flat_map(|overview| &overview.sources));
    document(&format!("fabric-check: {title}"), &body)
}

fn sections(overview: &Overview<'_>, names_files: bool) -> Markup {
    let map = Map::of(overview);
    let drawing = Drawing::of(overview, &map);
    html! {
        (findings::standing(overview, names_files))
        (findings::repairs(overview))
        @if !overview.nodes.is_empty() {
            (drawing.first_section())
            (results::dead_flows(overview, names_files))
            (results::nodes_and_rails(&map))
            (results::speeds(overview))
            (operations::section(overview))
            (results::path_coverage(overview, names_files))
        }
        (results::between_rails(overview))
        (findings::outdated(overview))
        (drawing.second_section())
    }
}

fn document(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                (body)
            }
        }
    };
    page.into_string() + "\n"
}
