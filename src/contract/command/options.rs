//! Divides a tool's options from its operands, as `getopt_long` does when it stops at the first operand.

/// A tool's options. Spaces divide the options, and a `|` the spellings of one, of which the last is its name.
pub(super) struct Syntax {
    /// A long option of these may still have a value after `=`.
    pub without_value: &'static str,
    pub with_value: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GivenOption {
    /// The long spelling, if the option has one.
    pub name: &'static str,
    pub value: Option<String>,
}

impl Syntax {
    /// Gives the options and the words after them. An unknown option gives `None`, since it may have taken a value.
    pub fn read<'a>(&self, words: &'a [String]) -> Option<(Vec<GivenOption>, &'a [String])> {
        let mut options = Vec::new();
        let mut rest = words;
        while let Some((word, after)) = rest.split_first().filter(|(word, _)| is_option(word)) {
            rest = after;
            if word == "--" {
                break;
            }
            let mut next_word = || rest.split_off_first().cloned();
            if word.starts_with("--") {
                let (spelling, attached) =
                    word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b)));
                let (name, takes_value) = self.find(spelling)?;
                let value = if takes_value && attached.is_none() {
                    Some(next_word()?)
                } else {
                    attached.map(String::from)
                };
                options.push(GivenOption { name, value });
                continue;
            }
            let mut letters = word[1..].chars();
            while let Some(letter) = letters.next() {
                let (name, takes_value) = self.find(&format!("-{letter}"))?;
                if takes_value {
                    let value = if letters.as_str().is_empty() { next_word()? } else { letters.collect() };
                    options.push(GivenOption { name, value: Some(value) });
                    break;
                }
                options.push(GivenOption { name, value: None });
            }
        }
        Some((options, rest))
    }

    /// Gives an option's name, and whether it takes a value. A long option may be cut short while it stays unique.
    fn find(&self, given: &str) -> Option<(&'static str, bool)> {
        let lists = [(self.without_value, false), (self.with_value, true)];
        let options = lists
            .into_iter()
            .flat_map(|(list, value)| list.split_whitespace().map(move |option| (option, value)));
        let exact = options.clone().find(|(option, _)| option.split('|').any(|spelling| spelling == given));
        let mut longer =
            options.filter(|(option, _)| option.split('|').any(|spelling| spelling.starts_with(given)));
        let (option, takes_value) = exact.or_else(|| longer.next().filter(|_| longer.next().is_none()))?;
        Some((option.rsplit('|').next()?, takes_value))
    }
}

fn is_option(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-')
}

/// Tools are installed in `bin` folders, so `./time` is the user's own program.
pub(super) fn tool_name(program: &str) -> Option<&str> {
    match program.rsplit_once('/') {
        Some((folder, name)) => folder.ends_with("bin").then_some(name),
        None => Some(program),
    }
}
