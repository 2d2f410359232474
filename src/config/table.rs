//! Walks a TOML table, noting every problem instead of stopping at the first. The keys that a
//! reader asks for are the known ones; whatever is left over is reported.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

/// Something wrong, `offset` bytes into the file.
pub struct Problem {
    pub offset: usize,
    pub text: String,
}

type Entry<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

pub struct Table<'a> {
    path: String,
    unread: Vec<Entry<'a>>,
    known: Vec<&'static str>,
    problems: &'a mut Vec<Problem>,
}

impl<'a> Table<'a> {
    pub fn read(
        path: String,
        entries: &'a DeTable<'a>,
        problems: &'a mut Vec<Problem>,
        reader: impl FnOnce(&mut Table<'_>),
    ) {
        let mut table = Table {
            path,
            unread: entries.iter().collect(),
            known: Vec::new(),
            problems,
        };
        table.unread.sort_by_key(|(key, _)| key.span().start);
        reader(&mut table);
        for entry in std::mem::take(&mut table.unread) {
            let advice = advise(entry.0.get_ref(), &table.known);
            table.refuse(entry, &format!("unknown key; {advice}"));
        }
    }

    /// The value of `key`, if it is there and `parse` takes it.
    pub fn get<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&DeValue<'_>) -> Result<T, String>,
    ) -> Option<T> {
        let entry = self.take(key)?;
        let parsed = parse(entry.1.get_ref());
        parsed.map_err(|problem| self.refuse(entry, &problem)).ok()
    }

    /// As [`get`](Self::get), replacing the default in `place`.
    pub fn set<T, Place: From<T>>(
        &mut self,
        key: &'static str,
        place: &mut Place,
        parse: impl FnOnce(&DeValue<'_>) -> Result<T, String>,
    ) {
        if let Some(value) = self.get(key, parse) {
            *place = value.into();
        }
    }

    pub fn section(&mut self, key: &'static str, reader: impl FnOnce(&mut Table<'_>)) {
        if let Some(entry) = self.take(key) {
            self.descend(entry, reader);
        }
    }

    /// Reads every entry as a section whose name the user chose.
    pub fn each_section(&mut self, mut reader: impl FnMut(&str, &mut Table<'_>)) {
        for entry in std::mem::take(&mut self.unread) {
            self.descend(entry, |table| reader(entry.0.get_ref(), table));
        }
    }

    fn descend(&mut self, entry: Entry<'a>, reader: impl FnOnce(&mut Table<'_>)) {
        let path = self.path_to(entry);
        match entry.1.get_ref() {
            DeValue::Table(entries) => Table::read(path, entries, self.problems, reader),
            _ => self.refuse(
                entry,
                &format!("must be a table; write [{path}] above its keys"),
            ),
        }
    }

    fn take(&mut self, key: &'static str) -> Option<Entry<'a>> {
        self.known.push(key);
        let matches = |(name, _): &mut Entry<'a>| same_word(name.get_ref(), key);
        let found: Vec<Entry<'a>> = self.unread.extract_if(.., matches).collect();
        for repeat in found.iter().skip(1) {
            self.refuse(*repeat, &format!("`{key}` is given twice; keep one"));
        }
        found.first().copied()
    }

    fn path_to(&self, (key, _): Entry<'_>) -> String {
        let name = key.get_ref().chars().take(64).flat_map(char::escape_debug);
        let dot = if self.path.is_empty() { "" } else { "." };
        format!("{}{dot}{}", self.path, name.collect::<String>())
    }

    fn refuse(&mut self, entry: Entry<'_>, problem: &str) {
        let text = format!("{}: {problem}", self.path_to(entry));
        let offset = entry.0.span().start;
        self.problems.push(Problem { offset, text });
    }
}

/// Letter case and the choice between `-`, `_` and neither never change a meaning.
pub fn same_word(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    let kept = word.chars().filter(|letter| !matches!(letter, '-' | '_'));
    kept.map(|letter| letter.to_ascii_lowercase())
}

/// Names the choice that `typed` was probably meant to be, or else all of them.
pub fn advise(typed: &str, choices: &[&str]) -> String {
    let typed: String = letters(typed).take(64).collect();
    let likeness = |choice: &str| strsim::jaro(&typed, &letters(choice).collect::<String>());
    let scored = choices.iter().map(|choice| (likeness(choice), choice));
    match scored.max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((likeness, choice)) if likeness >= 0.8 => format!("did you mean `{choice}`?"),
        _ => format!("use one of: {}", choices.join(", ")),
    }
}
