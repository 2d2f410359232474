//! Walks a TOML table, noting every problem instead of stopping at the first. The keys that a
//! reader asks for are the known ones; whatever is left over is reported.

use itertools::Itertools;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::ineffective::Ineffective;
use super::values::{Invalid, Parser, advise, same_word};

/// Something wrong, `offset` bytes into the file.
pub struct Finding<Why> {
    pub offset: usize,
    pub key: String,
    pub why: Why,
}

#[derive(Default)]
pub struct Findings {
    pub refusals: Vec<Finding<Invalid>>,
    pub warnings: Vec<Finding<Ineffective>>,
}

type Entry<'a> = (&'a Spanned<DeString<'a>>, &'a Spanned<DeValue<'a>>);

pub struct Table<'a> {
    /// The tables above a key, each with its dot.
    pub prefix: String,
    /// Where its name is.
    offset: usize,
    entries: &'a DeTable<'a>,
    unread: Vec<Entry<'a>>,
    known: Vec<&'static str>,
    findings: &'a mut Findings,
}

impl<'a> Table<'a> {
    pub fn read(
        prefix: String,
        offset: usize,
        entries: &'a DeTable<'a>,
        findings: &'a mut Findings,
        reader: impl FnOnce(&mut Table<'_>),
    ) {
        let mut table = Table {
            prefix,
            offset,
            entries,
            unread: entries.iter().collect(),
            known: Vec::new(),
            findings,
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

    /// Reads sections whose names may have a dot. Without quotes, TOML takes that for two tables.
    pub fn dotted_sections(
        &mut self,
        keys: &[&'static str],
        mut reader: impl FnMut(&'static str, &mut Table<'_>),
    ) {
        let mut quoted = Vec::new();
        for &key in keys {
            self.section(key, |table| {
                quoted.push(key);
                reader(key, table);
            });
        }
        let dotted = || (keys.iter()).filter_map(|&key| Some((key, key.split_once('.')?)));
        for outer in dotted().map(|(_, (outer, _))| outer).unique() {
            self.section(outer, |table| {
                for (key, (_, inner)) in dotted().filter(|(_, (it, _))| *it == outer) {
                    match table.take(inner) {
                        Some(entry) if quoted.contains(&key) => {
                            table.refuse(entry, Invalid::QuotedAndNot(key));
                        }
                        Some(entry) => table.descend(entry, |table| reader(key, table)),
                        None => {}
                    }
                }
            });
        }
    }

    /// Reads every entry as a section whose name the user chose.
    pub fn each_section(&mut self, mut reader: impl FnMut(&str, &mut Table<'_>)) {
        for entry in std::mem::take(&mut self.unread) {
            self.descend(entry, |table| reader(entry.0.get_ref(), table));
        }
    }

    /// Of the whole table.
    pub fn warn(&mut self, why: Option<Ineffective>) {
        let (offset, key) = (self.offset, self.prefix.trim_end_matches('.').into());
        (self.findings.warnings).extend(why.map(|why| Finding { offset, key, why }));
    }

    pub fn warn_of(&mut self, key: &str, why: Ineffective) {
        let mut entries = self.entries.iter();
        if let Some(entry) = entries.find(|(name, _)| same_word(name.get_ref(), key)) {
            let warning = self.finding(entry, why);
            self.findings.warnings.push(warning);
        }
    }

    fn descend(&mut self, entry: Entry<'a>, reader: impl FnOnce(&mut Table<'_>)) {
        let (path, offset) = (self.path_to(entry), entry.0.span().start);
        match entry.1.get_ref() {
            DeValue::Table(entries) => {
                Table::read(path + ".", offset, entries, self.findings, reader)
            }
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
        let refusal = self.finding(entry, why);
        self.findings.refusals.push(refusal);
    }

    fn finding<Why>(&self, entry: Entry<'_>, why: Why) -> Finding<Why> {
        let (offset, key) = (entry.0.span().start, self.path_to(entry));
        Finding { offset, key, why }
    }
}
