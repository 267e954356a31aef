//! The map for a terminal. Colour only repeats what the labels say.

use super::marks::{Map, Mark};
use crate::report::step_report::Report;
use crate::report::text::render;
use crate::wording::{printable, shortened};

const MAX_ROWS: usize = 30;
const MAX_HOST_LIST_CHARS: usize = 36;

pub fn draw(report: &Report, in_colour: bool) -> String {
    let mut lines = map_lines(&Map::of(report), in_colour);
    lines.extend(render(report).iter().map(|line| printable(line)));
    lines.join("\n") + "\n"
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
        Mark::Fail | Mark::GpuFail => "1;31",
        Mark::Warn | Mark::Skipped => "33",
        Mark::Pass | Mark::HostOnly => "32",
        Mark::Absent => "2",
    };
    let label = mark.label();
    if in_colour { format!(" \x1b[{colour}m{label:>4}\x1b[0m") } else { format!(" {label:>4}") }
}
