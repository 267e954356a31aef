//! The map for a terminal. Colour only repeats what the words say.

use super::{Map, Mark};
use crate::report::Report;
use crate::report::text::render;
use crate::wording::printable;

const MAX_ROWS: usize = 30;
const MAX_HOSTS: usize = 36;

fn cell(mark: Mark, in_colour: bool) -> String {
    let colour = match mark {
        Mark::Fail | Mark::GpuFail => "1;31",
        Mark::Warn | Mark::Skipped => "33",
        Mark::Pass | Mark::HostOnly => "32",
        Mark::Absent => "2",
    };
    let word = mark.words().0;
    if in_colour { format!(" \x1b[{colour}m{word:>4}\x1b[0m") } else { format!(" {word:>4}") }
}

fn shortened(hosts: &str) -> String {
    if hosts.chars().count() <= MAX_HOSTS {
        hosts.into()
    } else {
        hosts.chars().take(MAX_HOSTS - 3).chain(['.'; 3]).collect()
    }
}

pub fn draw(report: &Report, in_colour: bool) -> String {
    let (map, mut lines) = (Map::of(report), Vec::new());
    let (shown, rest) = map.rows.split_at(map.rows.len().min(MAX_ROWS));
    let width = shown.iter().map(|row| shortened(&row.hosts).chars().count()).fold(5, usize::max);
    if !shown.is_empty() {
        let rails: String = map.rails.iter().map(|rail| format!(" {:>4}", format!("r{rail}"))).collect();
        lines.push(format!("{:width$} COUNT node{rails}", "NODES"));
        lines.extend(shown.iter().map(|row| {
            let cells: String = row.marks.iter().map(|&mark| cell(mark, in_colour)).collect();
            format!("{:width$} {:>5}{cells}", shortened(&row.hosts), row.count)
        }));
        let others: usize = rest.iter().map(|row| row.count).sum();
        lines.extend(
            (others > 0).then(|| format!("and {others} more nodes, none of them worse; --html shows all")),
        );
        let legend: Vec<_> =
            map.legend().map(Mark::words).map(|(word, meaning)| format!("{word}: {meaning}")).collect();
        lines.extend([legend.join("; "), String::new()]);
    }
    lines.extend(render(report).iter().map(|line| printable(line)));
    lines.join("\n") + "\n"
}
