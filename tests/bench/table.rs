//! Medians, their ratios, and the targets.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};
use tabwriter::TabWriter;

use self::Target::{Ratio, Reported, Size};

/// Each bound includes its ends.
enum Target {
    Ratio(f64, f64),
    Size(f64, f64),
    Reported,
}

const ANY: f64 = f64::INFINITY;

/// A row has a label, a unit, the name of its figure, the label and figure of its baseline, and a target.
type Row = (&'static str, &'static str, &'static str, Option<(&'static str, &'static str)>, Target);

#[rustfmt::skip]
const ROWS: [Row; 26] = [
    ("Added by quick, 3 nodes x 4 rails, host and GPU", "s", "check.4", Some(("the floor", "floor")), Ratio(0.0, 1.5)),
    ("The same", "s", "check.4", Some(("no path sweep", "check.unswept")), Ratio(0.0, 1.15)),
    ("The same in host memory only", "s", "check.host", Some(("the floor", "floor.host")), Reported),
    ("A script around ib_write_bw", "s", "script", Some(("quick", "check.4")), Ratio(3.0, ANY)),
    ("Added by quick, 8 rails", "s", "check.8", Some(("2 rails", "check.2")), Reported),
    ("Naming and draining a black hole", "s", "black-hole", Some(("a pass", "check.4")), Ratio(0.0, 3.0)),
    ("Added by the doctor for PyTorch, not emulated", "s", "doctor.pytorch", Some(("the check without it", "doctor.off")), Size(-ANY, 0.3)),
    ("Bandwidth, shaped", "Mb/s", "bandwidth.shaped", Some(("ib_write_bw", "ib_write_bw.shaped")), Ratio(0.95, 1.05)),
    ("Bandwidth, unshaped", "Mb/s", "bandwidth.unshaped", Some(("ib_write_bw", "ib_write_bw.unshaped")), Ratio(0.95, ANY)),
    ("Latency", "us", "latency", Some(("ib_write_lat", "ib_write_lat")), Reported),
    ("A step without the flag", "s", "step.plugin", Some(("no plugin", "step.bare")), Reported),
    ("Its time in the plugin's hooks", "ms", "hooks", None, Size(0.0, 1.0)),
    ("The hooks' reading of the settings, not emulated", "ms", "settings", None, Reported),
    ("Processes and threads that the hooks start", "", "most:hooks.processes", None, Size(0.0, 0.0)),
    ("All-gathers in a pass", "", "most:gathers", None, Size(0.0, 4.0)),
    ("A node's part of them, 8 rails and 8 GPUs", "B", "most:bytes", None, Size(0.0, 2048.0)),
    ("Planning and verdict, 4,096 nodes x 8 rails", "ms", "deciding.4096", None, Size(0.0, 100.0)),
    ("The same", "ms", "deciding.4096", Some(("512 nodes", "deciding.512")), Ratio(0.0, 10.0)),
    ("The same with 8 GPUs", "ms", "deciding.4096.gpus", Some(("512 nodes", "deciding.512.gpus")), Reported),
    ("Unpacking its all-gathers", "ms", "unpacking.4096.gpus", Some(("without GPUs", "unpacking.4096")), Reported),
    ("Writing its report, on two nodes", "ms", "report.4096", None, Reported),
    ("Reading and storing its report, in the launcher", "ms", "launch.4096", None, Reported),
    ("Peak memory on srun's node, 8 rails", "MiB", "most:memory", None, Size(0.0, 64.0)),
    ("With a probe's growth at 4,096 nodes", "MiB", "most:memory+memory.probe", None, Size(0.0, 128.0)),
    ("With the launcher's growth too", "MiB", "most:memory+memory.probe+memory.launch", None, Size(0.0, 128.0)),
    ("The sending loop on one core, 64 KiB messages", "Tb/s", "loop", None, Size(1.6, ANY)),
];

#[derive(Default)]
pub struct Samples(BTreeMap<String, Vec<f64>>);

/// Rounds to about three digits.
fn short(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&bound| value < bound && value.fract() != 0.0).count();
    format!("{value:.decimals$}")
}

impl Target {
    fn describe(&self) -> String {
        match *self {
            Reported => "reported".into(),
            Ratio(low, high) | Size(low, high) => {
                let times = if matches!(self, Ratio(..)) { "x" } else { "" };
                match (low > 0.0, high < ANY) {
                    (true, true) => format!("{low}{times} to {high}{times}"),
                    (true, false) => format!("at least {low}{times}"),
                    (false, _) => format!("at most {high}{times}"),
                }
            }
        }
    }
}

impl Samples {
    pub fn add(&mut self, name: &str, value: f64) {
        self.0.entry(name.into()).or_default().push(value);
    }

    /// `a+b` gives the sum of two medians, and `most:a` gives the largest sample instead of the median.
    fn median(&self, names: &str) -> f64 {
        let of_one = |name: &str| {
            let measured = name.trim_start_matches("most:");
            let mut all =
                self.0.get(measured).unwrap_or_else(|| panic!("no part has measured {name}")).clone();
            all.sort_by(f64::total_cmp);
            let last = all.len() - 1;
            if measured == name { f64::midpoint(all[last / 2], all[all.len() / 2]) } else { all[last] }
        };
        names.split('+').map(of_one).sum()
    }

    fn row(&self, (measure, unit, name, beside, target): &Row) -> Value {
        let median = self.median(name);
        let baseline = beside.map(|(_, figure)| self.median(figure));
        let ratio = baseline.map(|baseline| median / baseline);
        let met = match *target {
            Ratio(low, high) => ratio.map(|ratio| (low..=high).contains(&ratio)),
            Size(low, high) => Some((low..=high).contains(&median)),
            Reported => None,
        };
        json!({"measure": measure, "unit": unit, "figure": median, "against": beside.map(|(label, _)| label),
               "baseline": baseline, "ratio": ratio, "target": target.describe(), "met": met})
    }

    pub fn as_json(&self) -> Value {
        json!({"schema": 1, "rows": ROWS.each_ref().map(|row| self.row(row)), "samples": self.0})
    }

    pub fn as_text(&self) -> String {
        let mut table = TabWriter::new(Vec::new());
        writeln!(table, "Measure\tFigure\tAgainst\tRatio\tTarget\tMet").unwrap();
        for row in ROWS.each_ref().map(|row| self.row(row)) {
            let text = |field: &str| row[field].as_str().unwrap_or_default();
            let number =
                |field: &str, unit: &str| row[field].as_f64().map(|value| format!("{} {unit}", short(value)));
            let against =
                number("baseline", text("unit")).map(|baseline| format!("{}, {baseline}", text("against")));
            let ratio = row["ratio"].as_f64().map(|ratio| format!("{ratio:.2}x"));
            let met = row["met"].as_bool().map(|met| if met { "yes".into() } else { "NO".into() });
            let cells = [number("figure", text("unit")), against, ratio, Some(text("target").into()), met];
            writeln!(table, "{}\t{}", text("measure"), cells.map(Option::unwrap_or_default).join("\t"))
                .unwrap();
        }
        let mut phases: Vec<_> = self
            .0
            .keys()
            .filter_map(|name| Some((self.median(name), name.strip_prefix("phase.")?)))
            .collect();
        phases.sort_by(|(left, _), (right, _)| right.total_cmp(left));
        let phases: Vec<_> = phases.iter().map(|(seconds, phase)| format!("{phase} {seconds:.2}")).collect();
        let table = String::from_utf8(table.into_inner().unwrap()).unwrap();
        format!("{table}\nSeconds in each phase of the first row: {}\n", phases.join(", "))
    }
}
