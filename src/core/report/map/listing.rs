//! The list of the reports that a map is drawn from.

use std::cmp::Reverse;

use crate::report::overview::{Overview, Source};
use crate::report::step_report::Verdict;
use crate::report::text::origin::job_or_step;
use crate::report::text::tables::Table;
use crate::wording::{count, host_list, or_dash, shortened};

const MAX_HOST_LIST_CHARS: usize = 60;

/// Gives `5 reports: 1 fail, 4 pass`.
pub fn tally<'a>(sources: impl Iterator<Item = &'a Source<'a>>) -> String {
    let mut verdicts: Vec<Verdict> = sources.map(|source| source.report.verdict).collect();
    verdicts.sort_by_key(|&verdict| Reverse(verdict));
    let counts: Vec<_> =
        verdicts.chunk_by(Verdict::eq).map(|same| format!("{} {}", same.len(), same[0])).collect();
    format!("{}: {}", count(verdicts.len(), "report"), counts.join(", "))
}

pub fn cluster_title(overview: &Overview<'_>) -> String {
    let cluster = overview.cluster.map_or("unknown cluster".into(), |name| format!("cluster {name}"));
    format!("{cluster}, {}", tally(overview.sources.iter()))
}

/// The worst come first, and then the newest.
pub fn report_table(overview: &Overview<'_>) -> Table {
    let mut sources: Vec<_> = overview.sources.iter().rev().collect();
    sources.sort_by_key(|source| Reverse(source.report.verdict));
    let row = |&Source { file, report }: &Source<'_>| {
        let nodes = host_list(report.nodes.iter().map(|node| node.name.as_str()));
        vec![
            report.verdict.to_string(),
            or_dash(report.time),
            or_dash(report.user.as_ref()),
            or_dash(job_or_step(report)),
            or_dash(Some(shortened(&nodes, MAX_HOST_LIST_CHARS)).filter(|nodes| !nodes.is_empty())),
            file.into(),
        ]
    };
    let headings = ["Verdict", "Time", "User", "Check of", "Nodes", "File"];
    [headings.map(String::from).into()].into_iter().chain(sources.into_iter().map(row)).collect()
}
