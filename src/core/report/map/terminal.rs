//! The map for a terminal. Colour only repeats what the labels say.

use std::cmp::Reverse;

use super::grid::Map;
use super::listing::{cluster_title, report_table};
use crate::report::mark::Mark;
use crate::report::overview::{Overview, Source};
use crate::report::repairs::Repairs;
use crate::report::step_report::Report;
use crate::report::text::operations::operation_lines;
use crate::report::text::origin::origin;
use crate::report::text::paths::path_lines;
use crate::report::text::tables::aligned;
use crate::report::text::{render, repair_lines};
use crate::wording::{printable, shortened};

const MAX_ROWS: usize = 30;
const MAX_HOST_LIST_CHARS: usize = 36;
/// Of several reports, this many have their text printed.
const MAX_TEXTS: usize = 16;

pub fn draw(report: &Report, in_colour: bool) -> String {
    let mut lines = map_lines(&Map::of(&Overview::of_one(report)), in_colour);
    lines.extend(text_of(report));
    lines.join("\n") + "\n"
}

pub fn draw_several(sources: &[Source<'_>], in_colour: bool) -> String {
    let overviews = Overview::of_each_cluster(sources);
    overviews
        .iter()
        .map(|overview| cluster_lines(overview, in_colour).join("\n") + "\n")
        .collect::<Vec<_>>()
        .join("\n")
}

fn text_of(report: &Report) -> Vec<String> {
    let mut lines = render(report);
    lines.extend(operation_lines(&report.nodes));
    lines.extend(path_lines(&report.paths));
    lines.extend(origin(report).map(|origin| format!("  checked {origin}")));
    lines.iter().map(|line| printable(line)).collect()
}

fn cluster_lines(overview: &Overview<'_>, in_colour: bool) -> Vec<String> {
    let mut lines = vec![printable(&cluster_title(overview))];
    let mut table = report_table(overview);
    table.truncate(1 + MAX_ROWS);
    table[0].iter_mut().for_each(|heading| heading.make_ascii_uppercase());
    lines.extend(aligned(table).iter().map(|line| printable(line)));
    if overview.sources.len() > MAX_ROWS {
        lines.push(format!("  and {} more, none of them worse", overview.sources.len() - MAX_ROWS));
    }
    lines.push(String::new());
    lines.extend(map_lines(&Map::of(overview), in_colour));

    let mut current: Vec<_> = overview.current_sources().map(|(_, source)| source).collect();
    current.sort_by_key(|source| Reverse(source.report.verdict));
    for source in current.iter().take(MAX_TEXTS) {
        let mut text = text_of(source.report);
        text[0].insert_str(0, &printable(&format!("{}: ", source.file)));
        lines.extend(text);
    }
    if current.len() > MAX_TEXTS {
        lines.push(format!(
            "and {} more, none of them worse; --html shows their findings",
            current.len() - MAX_TEXTS
        ));
    }
    lines.extend(repair_lines(&Repairs::of(overview)));
    lines
}

fn map_lines(map: &Map, in_colour: bool) -> Vec<String> {
    if map.rows.is_empty() {
        return Vec::new();
    }
    let (shown, hidden) = map.rows.split_at(map.rows.len().min(MAX_ROWS));
    let host_lists: Vec<_> = shown.iter().map(|row| shortened(&row.hosts, MAX_HOST_LIST_CHARS)).collect();
    let width = host_lists.iter().map(|hosts| hosts.chars().count()).fold("NODES".len(), usize::max);

    let rail_headings: String = map.rails.iter().map(|rail| format!(" {:>4}", format!("r{rail}"))).collect();
    let mut lines = vec![format!("{:width$} COUNT node{rail_headings}", "NODES")];
    for (row, hosts) in shown.iter().zip(host_lists) {
        let cells: String = row.marks.iter().map(|&mark| cell(mark, in_colour)).collect();
        lines.push(format!("{hosts:width$} {:>5}{cells}", row.count));
    }
    if !hidden.is_empty() {
        let count: usize = hidden.iter().map(|row| row.count).sum();
        lines.push(format!("and {count} more nodes, none of them worse; --html shows all"));
    }
    let legend: Vec<_> = map.legend().map(|mark| format!("{}: {}", mark.label(), mark.meaning())).collect();
    lines.extend([legend.join("; "), String::new()]);
    lines
}

fn cell(mark: Mark, in_colour: bool) -> String {
    let colour = match mark {
        Mark::Fail | Mark::GpuFail | Mark::DeadPath => "1;31",
        Mark::Warn | Mark::Skipped | Mark::Recovered => "33",
        Mark::Pass | Mark::HostOnly => "32",
        Mark::Absent => "2",
    };
    let label = mark.label();
    if in_colour { format!(" \x1b[{colour}m{label:>4}\x1b[0m") } else { format!(" {label:>4}") }
}
