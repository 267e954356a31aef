//! The map, the matrices and the findings as one page, with no script and nothing to fetch.

use super::{Map, Mark};
use crate::model::finding::Finding;
use crate::report::Report;
use crate::report::text::{headline, matrices};
use crate::wording::printable;

/// More would stall a browser, and tell a reader nothing new.
const MAX_FINDINGS: usize = 500;

/// Everything from a report goes through this.
fn text(raw: &str) -> String {
    printable(raw).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn cells(tag: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts.into_iter().map(|it| format!("<{tag}>{}</{tag}>", text(it.as_ref()))).collect()
}

fn table(class: &str, head: &str, rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.map(|row| format!("<tr>{row}</tr>\n")).collect();
    format!("<div class=\"wide\"><table class=\"{class}\">\n<tr>{head}</tr>\n{rows}</table></div>\n")
}

fn map(map: &Map) -> String {
    let head = ["Nodes", "Count", "Node"]
        .map(String::from)
        .into_iter()
        .chain(map.rails.iter().map(|it| format!("Rail {it}")));
    let rows = map.rows.iter().map(|row| {
        let marks =
            row.marks.iter().map(|mark| format!("<td class=\"mark {mark:?}\">{}</td>", mark.words().0));
        format!(
            "<td><div class=\"hosts\">{}</div></td><td>{}</td>{}",
            text(&row.hosts),
            row.count,
            marks.collect::<String>()
        )
    });
    let legend = map.legend().map(|it| {
        format!("<span class=\"{it:?}\">&nbsp;{}&nbsp;</span> {} &emsp;", it.words().0, it.words().1)
    });
    let square = |(name, mark): &(String, Mark)| {
        let sign = match mark {
            Mark::Fail | Mark::GpuFail => "X",
            Mark::Warn => "!",
            Mark::Skipped => "?",
            Mark::Pass | Mark::HostOnly | Mark::Absent => "",
        };
        format!("<b class=\"{mark:?}\" title=\"{}: {}\">{sign}</b>", text(name), mark.words().1)
    };
    format!(
        "<h2>Nodes and rails</h2>\n{}<p>{}</p>\n<h2>Every node, in the step's order</h2>\n<div class=\"nodes\">{}</div>\n",
        table("", &cells("th", head), rows),
        legend.collect::<String>(),
        map.nodes.iter().map(square).collect::<String>()
    )
}

fn findings(all: &[Finding]) -> String {
    let mut sorted: Vec<_> = all.iter().collect();
    sorted.sort_by_key(|it| std::cmp::Reverse(it.severity));
    let row = |it: &&Finding| {
        let rail = it.rail.map(|rail| format!("rail {rail}"));
        let place: Vec<_> =
            [rail, it.port_id().map(|id| id.to_string()), it.gpu.clone()].into_iter().flatten().collect();
        let notes = [("Why", it.why.as_ref()), ("Done", it.done.as_ref()), ("Next", Some(&it.remedy))];
        let notes =
            notes.into_iter().filter_map(|(head, note)| Some(format!("<br><b>{head}:</b> {}", text(note?))));
        format!(
            "{}<td><b>{}</b> {}<br>{}{}</td>",
            cells("td", [it.severity.to_string(), it.code.to_string(), it.owner.to_string()]),
            text(it.hosts().unwrap_or_default()),
            text(&place.join(", ")),
            text(&it.message),
            notes.collect::<String>()
        )
    };
    let head = cells("th", ["Severity", "Code", "Owner", "Finding"]);
    let body = match all.len() {
        0 => "<p>None.</p>\n".into(),
        1..=MAX_FINDINGS => table("words", &head, sorted.iter().map(row)),
        count => {
            let shown = table("words", &head, sorted.iter().take(MAX_FINDINGS).map(row));
            format!("<p>The gravest {MAX_FINDINGS} of {count}. The JSON has them all.</p>\n{shown}")
        }
    };
    format!("<h2>Findings</h2>\n{body}")
}

fn reach(report: &Report) -> String {
    let tables = report.fabric.iter().flat_map(matrices).filter_map(|rows| {
        let (head, rows) = rows.split_first()?;
        Some(table("", &cells("th", head), rows.iter().map(|row| cells("td", row))))
    });
    let tables: Vec<_> = tables.collect();
    let note = if tables.is_empty() {
        "Not tried. <code>--fabric-check=full</code> tries every NIC with every other."
    } else {
        "ok: reaches; -: does not; 2/3: on some nodes; ?: not tried"
    };
    format!("<h2>Between rails</h2>\n{}<p>{note}</p>\n", tables.join("<br>\n"))
}

pub fn page(report: &Report) -> String {
    let step =
        report.job.zip(report.step).map(|(job, step)| format!(", step {job}.{step}")).unwrap_or_default();
    let title = format!("fabric-check: {}{step}", report.verdict.to_string());
    let map = if report.nodes.is_empty() { String::new() } else { map(&Map::of(report)) };
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{}</style>\n<h1>{title}</h1>\n<p>{}</p>\n{map}{}{}</html>\n",
        include_str!("page.css"),
        text(&headline(report)),
        reach(report),
        findings(&report.findings)
    )
}
