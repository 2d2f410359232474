//! Takes a listing apart as it arrives. A page of Nodes may have ten megabytes, and drover keeps a
//! hundredth of that.

use serde::de::Error as _;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Error, Result};

use crate::k8s::raw::Head;

#[derive(Default)]
pub struct Items {
    buffer: Vec<u8>,
    /// How much of it has been dealt with.
    done: usize,
    place: Place,
    metadata: Option<Head>,
    has_items: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Start,
    Fields,
    Items,
    End,
}

impl Items {
    pub fn push(&mut self, chunk: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.done));
        self.buffer.extend_from_slice(chunk);
    }

    /// `None` until more has come.
    pub fn next(&mut self) -> Result<Option<&RawValue>> {
        loop {
            let rest = self
                .buffer
                .get(self.done..)
                .unwrap_or_default()
                .trim_ascii_start();
            let (place, rest) = match (self.place, rest) {
                (_, []) => return Ok(None),
                (Place::Start, [b'{', rest @ ..]) | (Place::Items, [b']', rest @ ..]) => {
                    (Place::Fields, rest)
                }
                (Place::Fields | Place::Items, [b',', rest @ ..]) => (self.place, rest),
                (Place::Fields, [b'}', rest @ ..]) => (Place::End, rest),
                (Place::Items, _) => {
                    let Some((item, rest)) = value(rest)? else {
                        return Ok(None);
                    };
                    self.done = self.buffer.len() - rest.len();
                    return Ok(Some(item));
                }
                (Place::Fields, _) => {
                    let Some((key, rest)) = value(rest)? else {
                        return Ok(None);
                    };
                    let rest = rest.trim_ascii_start();
                    match (
                        key.get(),
                        rest.strip_prefix(b":").unwrap_or(rest).trim_ascii_start(),
                    ) {
                        (r#""items""#, [b'[', rest @ ..]) => (Place::Items, rest),
                        (key, rest) => {
                            let Some((field, rest)) = value(rest)? else {
                                return Ok(None);
                            };
                            if key == r#""metadata""# {
                                self.metadata = Some(serde_json::from_str(field.get())?);
                            }
                            (Place::Fields, rest)
                        }
                    }
                }
                (Place::Start | Place::End, _) => return Err(Error::custom("it is not a list")),
            };
            (self.place, self.done) = (place, self.buffer.len() - rest.len());
            self.has_items |= place == Place::Items;
        }
    }

    /// The list's metadata. One that broke off or has no items must not pass for a short one.
    pub fn finish(self) -> Result<Head> {
        let is_whole = self.place == Place::End && self.has_items;
        let metadata = self.metadata.filter(|_| is_whole);
        metadata.ok_or_else(|| Error::custom("the list is incomplete"))
    }
}

/// The first JSON value and what follows it, if all of it has come.
fn value(json: &[u8]) -> Result<Option<(&RawValue, &[u8])>> {
    let mut values = Deserializer::from_slice(json).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok(json
            .get(values.byte_offset()..)
            .filter(|it| !it.is_empty())
            .map(|rest| (value, rest))),
        // A number that is cut short reads as a wrong one.
        Some(Err(error))
            if !error.is_eof() && !json.last().is_some_and(|it| b"-+.eE".contains(it)) =>
        {
            Err(error)
        }
        Some(Err(_)) | None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(list: &[u8], chunk: usize) -> Result<(Vec<String>, u64)> {
        let (mut items, mut found) = (Items::default(), Vec::new());
        for chunk in list.chunks(chunk) {
            items.push(chunk);
            while let Some(item) = items.next()? {
                found.push(item.get().to_owned());
            }
        }
        Ok((found, items.finish()?.version().unwrap()))
    }

    #[test]
    fn a_list_reads_the_same_wherever_it_is_cut_and_only_if_it_is_whole() {
        let items = [
            r#"{"a":"]},\"é\u00e9","items":[-1.5e+3,true,null]}"#,
            r#"{"metadata":{}}"#,
        ];
        let (all, metadata) = (items.join(" , "), r#""metadata" : {"resourceVersion":"7"}"#);
        for list in [
            format!(r#"{{"kind":"List","n":12,{metadata},"items":[{all}]}}"#),
            format!("{{ \"items\" : [\n{all}\n],{metadata} }}"),
        ] {
            for cut in 1..list.len() {
                let whole = read(format!("{list}\n").as_bytes(), cut).unwrap();
                assert_eq!(whole, (items.map(String::from).into(), 7));
                assert!(read(&list.as_bytes()[..cut], 5).is_err());
            }
        }
        for broken in [
            "",
            "<html>",
            "[]",
            r#"{"items":[]}"#,
            &format!("{{{metadata}}}"),
            &format!(r#"{{{metadata},"items":null}}"#),
            &format!(r#"{{{metadata},"items":[{{]}}"#),
        ] {
            assert!(read(broken.as_bytes(), 3).is_err(), "{broken}");
        }
    }
}
