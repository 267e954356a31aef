//! Quality of service, from the output of NIC vendors' tools. A line that is not understood leaves it unknown.

use super::facts::Qos;

pub struct Tool {
    /// The PCI driver whose cards the tool describes.
    pub driver: &'static str,
    pub command: &'static [&'static str],
    pub read: fn(&[String], &mut Qos),
}

/// NVIDIA's `mlnx_qos` is left out, since it only repeats what netlink says.
pub const TOOLS: [Tool; 3] = [
    Tool { driver: "ionic", command: &["nicctl", "show", "qos"], read: nicctl_qos },
    Tool { driver: "ionic", command: &["nicctl", "show", "dcqcn"], read: nicctl_dcqcn },
    Tool { driver: "bnxt_en", command: &["niccli", "-i", "1", "qos", "--ets", "--show"], read: niccli_ets },
];

/// Gives the value of each `key : value` line.
fn values<'a>(lines: &'a [String], key: &'a str) -> impl Iterator<Item = &'a str> {
    let fields = lines.iter().filter_map(|line| line.split_once(':'));
    fields.filter(move |(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
}

pub fn priorities_in_bitmap(bitmap: u8) -> Vec<u8> {
    (0..8).filter(|priority| bitmap >> priority & 1 == 1).collect()
}

/// `nicctl` lists every card, so its output applies to a port only if they all agree.
fn nicctl_qos(lines: &[String], qos: &mut Qos) {
    let mut bitmaps: Vec<_> = values(lines, "PFC priority bitmap").collect();
    bitmaps.dedup();
    let [bitmap] = bitmaps[..] else { return };
    qos.pfc = u8::from_str_radix(bitmap.trim_start_matches("0x"), 16).ok().map(priorities_in_bitmap);
    // A line reads `DSCP : 0-25, 27 ==> priority : 0`.
    for (list, priority) in values(lines, "DSCP").filter_map(|line| line.split_once("==>")) {
        let Some(Ok(priority)) = priority.rsplit(':').next().map(|number| number.trim().parse()) else {
            continue;
        };
        for range in list.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first), Ok(last @ ..64)) = (first.trim().parse::<u8>(), last.trim().parse()) {
                qos.dscp.extend((first..=last).map(|dscp| (dscp, priority)));
            }
        }
    }
}

fn nicctl_dcqcn(lines: &[String], qos: &mut Qos) {
    let states: Vec<_> = values(lines, "Status").collect();
    if !states.is_empty() && states.iter().all(|&state| state == "Disabled") {
        qos.without_ecn = priorities_in_bitmap(u8::MAX);
    }
}

fn niccli_ets(lines: &[String], qos: &mut Qos) {
    if let Some(list) = values(lines, "PFC enabled").next() {
        qos.pfc = Some(list.split([' ', ',']).filter_map(|priority| priority.parse().ok()).collect());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(tool: usize, output: &str) -> Qos {
        let mut qos = Qos::default();
        (TOOLS[tool].read)(&output.lines().map(String::from).collect::<Vec<_>>(), &mut qos);
        qos
    }

    #[test]
    fn each_tool_gives_what_it_knows_and_noise_gives_nothing() {
        let card = "  DSCP bitmap : 0xff ==> priority : 5\n  DSCP : 0-23, 48 ==> priority : 0\n\
                    DSCP : 24-26 ==> priority : 3\n  PFC priority bitmap : 0x8\n";
        assert_eq!(
            read(0, &card.repeat(2)).pfc_setup().map(|setup| setup.to_string()).unwrap(),
            "PFC on priority 3 for DSCP 26"
        );
        assert_eq!(read(0, &format!("{card}PFC priority bitmap : 0x0")), Qos::default());
        assert_eq!(read(1, "Status : Disabled").without_ecn.len(), 8);
        assert_eq!(read(1, "Status : Enabled"), Qos::default());
        assert_eq!(read(2, "PFC enabled: 3 4").pfc, Some(vec![3, 4]));
        assert_eq!(read(2, "PFC enabled: none").pfc, Some(vec![]));
        assert!((0..3).all(|tool| read(tool, "Error: run as root") == Qos::default()));
    }
}
