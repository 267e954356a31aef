//! The drawing of the nodes under their leaf switches.

use maud::{Markup, html};

use super::parts::{css_class, text};
use crate::report::leaves::{Leaf, Member, Place, leaves};
use crate::report::map::grid::Map;
use crate::report::mark::Mark;
use crate::report::nodes::Measurement;
use crate::report::overview::{Cell, Overview};
use crate::report::text::groups::rail_list;
use crate::wording::{count, figure, host_list};

/// In a larger drawing, a node without a fault is only a square.
const MAX_PORTS_IN_FULL: usize = 256;
/// In a large drawing, each leaf names at most this many nodes.
const MAX_NAMED_NODES: usize = 8;
/// A leaf with more nodes than this takes the page's whole width.
const CROWD: usize = 128;
/// Each leaf describes the links of this many failed ports at once, and the others on a click.
const OPEN_LINKS: usize = 3;
const MAX_LINKS: usize = 64;
/// A large drawing has at most this many leaves ahead of the page's tables.
const MAX_FIRST_LEAVES: usize = 12;

pub struct Drawing<'a> {
    overview: &'a Overview<'a>,
    leaves: Vec<Leaf<'a>>,
    legend: Vec<Mark>,
    is_large: bool,
    /// How many leaves are in the first section.
    first: usize,
}

/// The sign repeats the colour, for readers who cannot tell the colours apart.
fn sign(mark: Mark) -> &'static str {
    match mark {
        Mark::Fail => "X",
        Mark::GpuFail => "G",
        Mark::DeadPath => "P",
        Mark::Skipped => "?",
        Mark::Warn => "!",
        Mark::Recovered => "w",
        Mark::HostOnly => "h",
        Mark::Pass | Mark::Absent => "",
    }
}

impl<'a> Drawing<'a> {
    pub fn of(overview: &'a Overview<'a>, map: &Map) -> Self {
        let leaves = leaves(overview);
        let is_large = overview.ports().count().max(overview.nodes.len()) > MAX_PORTS_IN_FULL;
        let first = if leaves.len() > MAX_FIRST_LEAVES && is_large {
            leaves.iter().take(MAX_FIRST_LEAVES).take_while(|leaf| leaf.worst() < Mark::HostOnly).count()
        } else {
            leaves.len()
        };
        Self {
            overview,
            leaves,
            legend: map.legend().filter(|&mark| mark != Mark::Absent).collect(),
            is_large,
            first,
        }
    }

    pub fn first_section(&self) -> Markup {
        self.section(&self.leaves[..self.first], "Leaf switches to look at first")
    }

    pub fn second_section(&self) -> Markup {
        self.section(&self.leaves[self.first..], "The other leaf switches")
    }

    fn section(&self, leaves: &[Leaf<'_>], title_of_part: &str) -> Markup {
        html! {
            @if !leaves.is_empty() {
                h2 { @if leaves.len() == self.leaves.len() { "Nodes under their leaf switches" } @else { (title_of_part) } }
                p.legend {
                    @for &mark in &self.legend {
                        span { b.square.(css_class(mark)) { (sign(mark)) } " " (mark.meaning()) } " "
                    }
                    span.aside {
                        "A numbered square is a node's port on that rail."
                        @if self.is_large { " Any other square is a node." }
                    }
                }
                div.leaves.large[self.is_large] { @for leaf in leaves { (self.leaf(leaf)) } }
            }
        }
    }

    fn leaf(&self, leaf: &Leaf<'_>) -> Markup {
        let mut members: Vec<_> = leaf.members.iter().collect();
        let mut named = members.len();
        if self.is_large {
            members.sort_by_cached_key(|member| {
                (!has_fault(member), member.worst().min(Mark::HostOnly), !is_singled_out(member))
            });
            named = members.iter().take(MAX_NAMED_NODES).take_while(|member| has_fault(member)).count();
        }
        let (named, unnamed) = members.split_at(named);
        let source = match leaf.place {
            Place::Recorded(_) => "recorded switch",
            Place::SlurmLeaf(_) => "leaf in Slurm",
            Place::SlurmBlock(_) => "block in Slurm",
            Place::Unknown => "no record, and no topology in Slurm",
        };
        let rails = Some(leaf.rails()).filter(|rails| rails.len() == 1).map(rail_list);
        html! {
            section.leaf.unplaced[leaf.place == Place::Unknown].faulty[leaf.worst().is_fault()].crowded[members.len() > CROWD] {
                @if leaf.dead_uplinks.is_empty() {
                    div.uplink {}
                } @else {
                    div.uplink.dead { b.Fail { "X dead path on " (rail_list(leaf.dead_uplinks.clone())) } }
                }
                h3 { (text(&leaf.name)) " " small { @if let Some(rails) = rails { (rails) ", " } (source) } }
                @if !named.is_empty() {
                    ul.nodes { @for member in named { (named_node(member)) } }
                }
                @if !unnamed.is_empty() {
                    div.squares { @for member in unnamed { (node_square(member)) } }
                    div.hosts.aside { (text(host_list(unnamed.iter().map(|member| member.node.name)))) }
                }
                (self.faulty_links(&members))
            }
        }
    }

    /// A finding that several nodes share has no cable of its own, so this is where their cables are shown.
    fn faulty_links(&self, members: &[&Member<'_>]) -> Markup {
        let ports = members
            .iter()
            .flat_map(|member| member.ports.iter().map(|&(rail, cell)| (member.node.name, rail, cell)));
        let faulty: Vec<_> = ports
            .filter(|(.., cell)| cell.mark == Mark::Fail || (cell.mark == Mark::Warn && cell.cable.is_some()))
            .collect();
        let (open, folded) = faulty[..faulty.len().min(MAX_LINKS)].split_at(faulty.len().min(OPEN_LINKS));
        let line = |&(node, rail, cell): &(&str, usize, &Cell<'_>)| {
            let report = self.overview.sources[cell.source].report;
            let cable =
                cell.cable.map_or("no cable on record".into(), |cable| text(report.describe_cable(cable)));
            html! { p.link { b { (sign(cell.mark)) " " (text(node)) } " " (port_name(rail, cell)) ": " (cable) } }
        };
        html! {
            @for port in open { (line(port)) }
            @if !folded.is_empty() {
                details { summary { (count(folded.len(), "more port")) } @for port in folded { (line(port)) } }
            }
            @if faulty.len() > MAX_LINKS { p.link { "The JSON has " (faulty.len() - MAX_LINKS) " more." } }
        }
    }
}

fn has_fault(member: &Member<'_>) -> bool {
    member.worst().is_fault() && member.worst() != Mark::DeadPath
}

/// A fault of the node's own must not be lost among those that many nodes share.
fn is_singled_out(member: &Member<'_>) -> bool {
    member.ports.iter().flat_map(|(_, cell)| &cell.findings).any(|finding| finding.node.is_some())
}

/// Gives `rail 1 (mlx5_3, ib3, GUID 0x...)`.
fn port_name(rail: usize, cell: &Cell<'_>) -> String {
    let Some(port) = cell.port else { return format!("rail {rail}") };
    let identity = port.identity.as_ref().filter(|identity| !identity.is_empty());
    text(format!(
        "rail {rail} ({}{})",
        port.id(),
        identity.map(|identity| format!(", {identity}")).unwrap_or_default()
    ))
}

fn port_tooltip(rail: usize, cell: &Cell<'_>) -> String {
    let bandwidth = |result: &Measurement, memory| {
        result.gbps.map(|gbps| format!("{} Gb/s in {memory} memory", figure(gbps)))
    };
    let mut parts = vec![Some(format!("{}: {}", port_name(rail, cell), cell.mark.meaning()))];
    if let Some(port) = cell.port {
        let latency = port.host.latency_us.map(|latency| format!("{} us", figure(latency)));
        parts.extend([
            port.host.reason.clone(),
            bandwidth(&port.host, "host"),
            latency,
            bandwidth(&port.gpu.result, "GPU"),
        ]);
    }
    parts.push(cell.cable.map(ToString::to_string));
    text(parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

fn named_node(Member { node, ports }: &Member<'_>) -> Markup {
    let own = node.mark(None);
    html! {
        li {
            div.ports {
                @for &(rail, cell) in ports {
                    b.(css_class(cell.mark)) title=(port_tooltip(rail, cell)) { (rail) (sign(cell.mark)) }
                }
            }
            @if own == Mark::Absent {
                div.node { (text(node.name)) }
            } @else {
                div.node.(css_class(own)) title=(own.meaning()) { (text(node.name)) " " (sign(own)) }
            }
        }
    }
}

fn node_square(member: &Member<'_>) -> Markup {
    let mark = member.worst();
    html! { b.(css_class(mark)) title={ (text(member.node.name)) ": " (mark.meaning()) } { (sign(mark)) } }
}
