//! Generates lists and files as people write them, with and without slips.

use std::collections::BTreeSet;
use std::env;

use fastrand::Rng;

use crate::node::{Node, PORTS};
use crate::real::Real;

const CASES: usize = 150;
/// Fewer different results would mean that the cases had stopped reaching the library.
const MIN_DIFFERENT_CHOICES: usize = 12;

pub struct Spellings(Rng);

impl Spellings {
    pub fn seeded() -> Self {
        Self(Rng::with_seed(env::var("SEED").map_or(1, |seed| seed.parse().unwrap())))
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.0.usize(..count) == 0
    }

    pub fn any<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.0.usize(..choices.len())]
    }

    /// Gives `usual` three times in four.
    pub fn mostly<'a>(&mut self, usual: &'a str, others: &[&'a str]) -> &'a str {
        if self.one_in(4) { self.any(others) } else { usual }
    }

    pub fn list_of(&mut self, names: &[&str]) -> String {
        let mut list =
            String::from(self.mostly("", &["^", "^", "^", "=", "=", "^=", "=^", "^^", " ", "\"", ","]));
        for index in 0..self.0.usize(..5) {
            if index > 0 {
                list += self.mostly(",", &[",", ", ", " ,", " ", ",,", ";", ",^", ",="]);
            }
            list += self.any(names);
            let port = self.any(&["", ":1"]);
            let others = [
                ":2", ":2", ":", ":0", ":01", ":-1", ": 1", ":+2", ":1x", ":0x1", "::1", ":1:2", ":1:0",
                ":1:1:1",
            ];
            list += self.mostly(port, &others);
        }
        list + self.mostly("", &[" ", ",", "\"", " # comment", " ; comment", "#", "\t"])
    }

    pub fn list_of_devices(&mut self) -> String {
        if self.one_in(3) {
            let ports = ["mlx5_0:1", "mlx5_1:1", "mlx5_2:1", "mlx5_2:2", "mlx5_3:1", "mlx5_3:2", "mlx5_12:1"];
            return [(); 3].map(|()| self.any(&ports)).join(",");
        }
        let exact = ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_12"];
        let others =
            ["mlx5", "smi0", "MLX5_0", "mlx5_*", "mlx5_[0-2]", "mlx5_[01-12]", "mlx5_[3-1]", "all", "é", ""];
        self.list_of(&[&exact[..], &exact, &exact, &others].concat())
    }

    /// A file in which each setting's line may have a slip, among other lines.
    pub fn file(&mut self, settings: &[(&str, String)]) -> Vec<u8> {
        let line_end = self.mostly("\n", &["\r\n"]);
        let mut bytes = Vec::from(self.mostly("", &["\u{feff}", "\n"]));
        for (name, value) in settings {
            if self.one_in(4) {
                let others: [&[u8]; 6] =
                    [b"# caf\xe9", b"", b"[section]", b"no setting", b"A=\xff\0b", &[b'#'; 5000]];
                bytes.extend(others[self.0.usize(..others.len())]);
                bytes.extend(line_end.bytes());
            }
            let start = self.mostly("", &["#", " ", "\t", "export ", "; "]);
            let sign = self.mostly("=", &[" = ", "= ", " =", ": "]);
            bytes.extend(format!("{start}{name}{sign}{value}{line_end}").bytes());
        }
        bytes.truncate(bytes.len().saturating_sub(self.one_in(4).into()));
        bytes
    }

    /// Puts settings in the environment, in some of the files, or in both.
    pub fn scatter(
        &mut self,
        node: &mut Node,
        files: &[&str],
        settings: fn(&mut Self) -> Vec<(&'static str, String)>,
    ) {
        if self.one_in(2) {
            settings(self).iter().for_each(|(name, value)| _ = node.set(name, value));
        }
        for file in files {
            if self.one_in(3) {
                let lines =
                    [settings(self), if self.one_in(4) { settings(self) } else { Vec::new() }].concat();
                node.write(file, self.file(&lines));
            }
        }
    }
}

/// Requires that we choose the very ports that the library does, on nodes that `prepare` sets up.
pub fn compare(real: &Real, prepare: impl Fn(&mut Spellings, &mut Node)) {
    let mut spellings = Spellings::seeded();
    let choices = (0..CASES).map(|_| {
        let mut node = Node::new(PORTS);
        prepare(&mut spellings, &mut node);
        real.assert_same_choice(&node)
    });
    let choices: BTreeSet<_> = choices.collect();
    assert!(choices.len() >= MIN_DIFFERENT_CHOICES, "{choices:?}");
}
