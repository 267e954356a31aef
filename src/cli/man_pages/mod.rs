//! The two man pages that say more than the help does: fabric-check(1) and fabric-check.toml(5).

use clap::Command;
use clap_mangen::roff::{Inline, Roff, bold, roman};

const PROGRAM_TEMPLATE: &str = include_str!("fabric-check.1.in");
const CONFIGURATION_TEMPLATE: &str = include_str!("fabric-check.toml.5.in");
const SHIPPED_CONFIGURATION: &str = include_str!("../../../slurm/fabric-check.toml");

pub fn program_page(program: &Command) -> String {
    let mut commands = Roff::new();
    for command in program.get_subcommands() {
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        commands.control("TP", []).text([bold(command.get_name())]).text([roman(about + ".")]);
    }
    fill_in(PROGRAM_TEMPLATE, "@COMMANDS@\n", &commands)
}

/// The page is made from the comments of the shipped configuration, so that the two cannot disagree.
pub fn configuration_page() -> String {
    let mut keys = Roff::new();
    // The first paragraph is about the comments themselves.
    for paragraph in SHIPPED_CONFIGURATION.split("\n\n").skip(1) {
        Paragraph::parse(paragraph).render(&mut keys);
    }
    fill_in(CONFIGURATION_TEMPLATE, "@KEYS@\n", &keys)
}

fn fill_in(template: &str, placeholder: &str, content: &Roff) -> String {
    // groff may otherwise print a curly apostrophe, which cannot be pasted into a shell.
    let content = content.to_roff().replace('\'', r"\(aq");
    template.replace("@VERSION@", env!("CARGO_PKG_VERSION")).replace(placeholder, &content)
}

/// The lines between two blank lines of the shipped configuration.
#[derive(Default)]
struct Paragraph<'a> {
    /// `[name]` or `[[name]]`, if the paragraph starts a section.
    section: Option<&'a str>,
    prose: Vec<&'a str>,
    /// Each `#key = value`, and any key that is not commented out.
    defaults: Vec<&'a str>,
    /// Each `# key = value`.
    examples: Vec<&'a str>,
}

impl<'a> Paragraph<'a> {
    fn parse(text: &'a str) -> Self {
        let mut paragraph = Self::default();
        for line in text.lines() {
            match line.strip_prefix("# ") {
                Some(table) if table.starts_with("[[") => {
                    paragraph.section = Some(table);
                    paragraph.examples.push(table);
                }
                Some(setting) if key_of(setting).is_some() => paragraph.examples.push(setting),
                Some(prose) => paragraph.prose.push(prose),
                None if line.starts_with('[') => paragraph.section = Some(line),
                None => paragraph.defaults.push(line.trim_start_matches('#')),
            }
        }
        paragraph
    }

    /// The keys that the paragraph describes. A `[[table]]` is described as a whole, and so has none.
    fn terms(&self) -> Vec<&'a str> {
        if self.section.is_some_and(|section| section.starts_with("[[")) {
            return Vec::new();
        }
        self.defaults.iter().copied().chain(self.examples.iter().copied().filter_map(key_of)).collect()
    }

    fn render(&self, page: &mut Roff) {
        if let Some(section) = self.section {
            page.control("SS", [section]);
        }
        let terms = self.terms();
        for (index, &term) in terms.iter().enumerate() {
            page.control(if index == 0 { "TP" } else { "TQ" }, []).text([bold(term)]);
        }
        page.text(with_bold_code(&self.prose.join(" ")));
        if !self.examples.is_empty() {
            page.text([roman("For example:")]);
            page.control(if terms.is_empty() { "PP" } else { "IP" }, []).control("EX", []);
            for &example in &self.examples {
                page.text([roman(example)]);
            }
            page.control("EE", []);
        }
    }
}

/// The key of a line such as `key = value`. Prose has a space before any `=`.
fn key_of(line: &str) -> Option<&str> {
    line.split_once(" = ").map(|(key, _)| key).filter(|key| !key.contains([' ', '`']))
}

/// Turns text between backticks bold.
fn with_bold_code(prose: &str) -> Vec<Inline> {
    let pieces = prose.split('`').enumerate();
    pieces.map(|(index, piece)| if index % 2 == 1 { bold(piece) } else { roman(piece) }).collect()
}

#[cfg(test)]
mod tests {
    use fabric_check_contract::config::Config;
    use fabric_check_contract::handoff::REFUSED;
    use fabric_check_contract::request::flag_words;
    use fabric_check_core::step::reuse::FRESH_VARIABLE;

    use super::*;
    use crate::cli::output::{
        BAD_CONFIGURATION, BAD_INPUT, BAD_USAGE, CANNOT_WRITE, INCONCLUSIVE, NOT_PERMITTED,
    };

    #[test]
    fn the_programs_page_has_an_entry_for_every_word_of_the_flag_and_every_exit_status() {
        let statuses =
            [BAD_USAGE, BAD_INPUT, REFUSED, CANNOT_WRITE, INCONCLUSIVE, NOT_PERMITTED, BAD_CONFIGURATION];
        let names = flag_words().into_iter().chain([FRESH_VARIABLE]).map(String::from);
        for term in names.chain(statuses.map(|status| status.to_string())) {
            assert!(PROGRAM_TEMPLATE.contains(&format!(".TP\n.B {term}\n")), "{term}");
        }
    }

    #[test]
    fn every_paragraph_of_the_shipped_configuration_describes_something_and_its_examples_are_valid() {
        let mut examples = String::new();
        for text in SHIPPED_CONFIGURATION.split("\n\n").skip(1) {
            let paragraph = Paragraph::parse(text);
            assert!(!paragraph.prose.is_empty(), "{text}");
            assert!(paragraph.section.is_some() || !paragraph.terms().is_empty(), "{text}");
            assert!(paragraph.defaults.iter().all(|line| key_of(line).is_some()), "{text}");
            let header = paragraph.section.filter(|section| !paragraph.examples.contains(section));
            examples.extend(header.iter().chain(&paragraph.examples).map(|line| format!("{line}\n")));
        }
        let config: Config = toml::from_str(&examples).unwrap();
        assert_eq!((config.traffic.gid_index, config.firmware.len(), config.groups.len()), (Some(3), 1, 1));
    }
}
