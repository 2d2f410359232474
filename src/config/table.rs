//! Walks a TOML table, noting every problem instead of stopping at the first. The keys that a
//! reader asks for are the known ones; whatever is left over is reported.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::values::{Invalid, Parser, advise, same_word};

/// Something wrong, `offset` bytes into the file.
pub struct Refusal {
    pub offset: usize,
    pub key: String,
    pub why: Invalid,
}

type Entry<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

pub struct Table<'a> {
    /// The tables above a key, each with its dot.
    prefix: String,
    unread: Vec<Entry<'a>>,
    known: Vec<&'static str>,
    refusals: &'a mut Vec<Refusal>,
}

impl<'a> Table<'a> {
    pub fn read(
        prefix: String,
        entries: &'a DeTable<'a>,
        refusals: &'a mut Vec<Refusal>,
        reader: impl FnOnce(&mut Table<'_>),
    ) {
        let mut table = Table {
            prefix,
            unread: entries.iter().collect(),
            known: Vec::new(),
            refusals,
        };
        table.unread.sort_by_key(|(key, _)| key.span().start);
        reader(&mut table);
        for entry in std::mem::take(&mut table.unread) {
            let advice = advise(entry.0.get_ref(), &table.known);
            table.refuse(entry, Invalid::UnknownKey(advice));
        }
    }

    /// The value of `key`, if it is there and `parse` takes it.
    pub fn get<T>(&mut self, key: &'static str, parse: impl Parser<T>) -> Option<T> {
        let entry = self.take(key)?;
        let parsed = parse(entry.1.get_ref());
        parsed.map_err(|why| self.refuse(entry, why)).ok()
    }

    /// As [`get`](Self::get), replacing what `field` holds.
    pub fn set<T>(&mut self, key: &'static str, field: &mut impl From<T>, parse: impl Parser<T>) {
        if let Some(value) = self.get(key, parse) {
            *field = From::from(value);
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
            DeValue::Table(entries) => Table::read(path + ".", entries, self.refusals, reader),
            _ => self.refuse(entry, Invalid::NotTable(path)),
        }
    }

    fn take(&mut self, key: &'static str) -> Option<Entry<'a>> {
        self.known.push(key);
        let matches = |(name, _): &mut Entry<'a>| same_word(name.get_ref(), key);
        let found: Vec<Entry<'a>> = self.unread.extract_if(.., matches).collect();
        for repeat in found.iter().skip(1) {
            self.refuse(*repeat, Invalid::Repeated(key));
        }
        found.first().copied()
    }

    fn path_to(&self, (key, _): Entry<'_>) -> String {
        let name = key.get_ref().chars().take(64).flat_map(char::escape_debug);
        self.prefix.chars().chain(name).collect()
    }

    fn refuse(&mut self, entry: Entry<'_>, why: Invalid) {
        let (offset, key) = (entry.0.span().start, self.path_to(entry));
        self.refusals.push(Refusal { offset, key, why });
    }
}
