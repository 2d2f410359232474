//! A VM as listings show it. A fleet is listed far more often than it changes, so the text is kept.

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// The last form that was asked for, and the VM in it.
#[derive(Default)]
pub(super) struct Shown(RefCell<Option<(String, Arc<RawValue>)>>);

impl Shown {
    pub fn get_or(&self, form: &str, show: impl FnOnce() -> Value) -> Arc<RawValue> {
        let mut kept = self.0.borrow_mut();
        kept.take_if(|(last, _)| last != form);
        let write = || to_raw_value(&show()).unwrap_or_default().into();
        let (_, text) = kept.get_or_insert_with(|| (form.into(), write()));
        text.clone()
    }
}
