//! The records that `scontrol show` prints.
//!
//! scontrol quotes nothing, so a name, a comment or a command line can hold spaces, line breaks and `Key=`. A
//! value is therefore taken only from the place where scontrol puts it.

/// scontrol starts each line of a record but the first with this.
const INDENT: &str = "   ";

/// How to recognise the first line of a record. Free text is unlikely to have both keys.
#[derive(Clone, Copy)]
pub struct Heading {
    first_key: &'static str,
    later_key: &'static str,
}

pub const JOB: Heading = Heading { first_key: "JobId=", later_key: " JobName=" };
pub const STEP: Heading = Heading { first_key: "StepId=", later_key: " UserId=" };
pub const NODE: Heading = Heading { first_key: "NodeName=", later_key: " CoresPerSocket=" };

/// The value of `key=` in a line of words.
pub fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

pub fn records(lines: &[String], heading: Heading) -> impl Iterator<Item = Record<'_>> {
    let Heading { first_key, later_key } = heading;
    let chunks = lines.chunk_by(move |_, next| !(next.starts_with(first_key) && next.contains(later_key)));
    chunks.filter(move |lines| lines[0].starts_with(first_key)).map(Record)
}

/// The line without its indent, or `None` if the line only continues some free text.
fn keyed_line(line: &str) -> Option<&str> {
    let line = line.strip_prefix(INDENT)?;
    line.split_once('=').is_some_and(|(key, _)| !key.contains(char::is_whitespace)).then_some(line)
}

#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a [String]);

impl<'a> Record<'a> {
    pub fn lines(self) -> &'a [String] {
        let Self(lines) = self;
        lines
    }

    /// The first line, up to the job's name, which is free text.
    pub fn heading(self) -> &'a str {
        self.lines().first().and_then(|line| line.split(JOB.later_key).next()).unwrap_or_default()
    }

    pub fn body(self) -> impl Iterator<Item = &'a str> {
        self.lines().iter().filter_map(|line| keyed_line(line))
    }

    /// The first match counts, so `key` must be one that every record has ahead of any free text.
    pub fn value(self, key: &str) -> Option<&'a str> {
        let mut lines = [self.heading()].into_iter().chain(self.body());
        lines.find_map(|line| field(line, key)).filter(|&value| value != "(null)")
    }

    pub fn number(self, key: &str) -> Option<u32> {
        self.value(key)?.parse().ok()
    }

    /// The free text after a key that starts a line, up to the next such key.
    pub fn text(self, key: &str) -> Option<String> {
        // An empty line ends the record.
        let lines = self.lines().strip_suffix(&[String::new()]).unwrap_or(self.lines());
        let after_key = |line: &'a String| keyed_line(line)?.strip_prefix(key)?.strip_prefix('=');
        let (index, first) =
            lines.iter().enumerate().find_map(|(index, line)| Some((index, after_key(line)?)))?;
        let continuation = lines[index + 1..].iter().take_while(|line| keyed_line(line).is_none());
        let text = continuation.fold(first.to_owned(), |text, line| text + "\n" + line);
        (!["", "(null)"].contains(&text.trim())).then_some(text)
    }
}

#[cfg(test)]
pub fn lines(text: &str) -> Vec<String> {
    text.lines().map(String::from).collect()
}
