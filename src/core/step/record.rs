//! The records that `scontrol show` prints.
//!
//! It quotes nothing, so a name, a comment or a command line can hold spaces, line breaks and `Key=`. A
//! value is therefore taken only from the place where scontrol puts it.

/// Starts each of a record's own lines but the first.
const INDENT: &str = "   ";

/// Two keys that every first line has: the one that starts it, and a later one.
#[derive(Clone, Copy)]
pub struct Heading(&'static str, &'static str);

pub const JOB: Heading = Heading("JobId=", " JobName=");
pub const STEP: Heading = Heading("StepId=", " UserId=");
pub const NODE: Heading = Heading("NodeName=", " CoresPerSocket=");

/// The value of `key=` in a line of words.
pub fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
}

pub fn records(lines: &[String], Heading(first, later): Heading) -> impl Iterator<Item = Record<'_>> {
    let chunks = lines.chunk_by(move |_, next| !(next.starts_with(first) && next.contains(later)));
    chunks.filter(move |lines| lines[0].starts_with(first)).map(Record)
}

/// The line without its indent, unless it only continues some text.
fn own_line(line: &str) -> Option<&str> {
    let line = line.strip_prefix(INDENT)?;
    line.split_once('=').is_some_and(|(key, _)| !key.contains(char::is_whitespace)).then_some(line)
}

#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a [String]);

impl<'a> Record<'a> {
    /// The first line, up to the job's name.
    pub fn heading(self) -> &'a str {
        self.0.first().and_then(|line| line.split(JOB.1).next()).unwrap_or_default()
    }

    pub fn body(self) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter_map(|line| own_line(line))
    }

    /// Only for a key that every record has, ahead of the free text in its body.
    pub fn value(self, key: &str) -> Option<&'a str> {
        let mut lines = [self.heading()].into_iter().chain(self.body());
        lines.find_map(|line| field(line, key)).filter(|&value| value != "(null)")
    }

    pub fn number(self, key: &str) -> Option<u32> {
        self.value(key)?.parse().ok()
    }

    /// All that follows a key which starts a line, up to the next such key.
    pub fn text(self, key: &str) -> Option<String> {
        // An empty line ends the record.
        let lines = self.0.strip_suffix(&[String::new()]).unwrap_or(self.0);
        let after_key = |line: &'a String| own_line(line)?.strip_prefix(key)?.strip_prefix('=');
        let (at, first) = lines.iter().enumerate().find_map(|(at, line)| Some((at, after_key(line)?)))?;
        let more = lines[at + 1..].iter().take_while(|line| own_line(line).is_none());
        let text = more.fold(first.to_owned(), |text, line| text + "\n" + line);
        (!["", "(null)"].contains(&text.trim())).then_some(text)
    }
}

#[cfg(test)]
pub fn lines(text: &str) -> Vec<String> {
    text.lines().map(String::from).collect()
}
