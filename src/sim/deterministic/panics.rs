//! Notices each panic, as drover catches those of its drivers and of Machines' actors.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, set_hook, take_hook};
use std::sync::Once;

thread_local! {
    static FIRST: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Fails with the first panic on this thread during `work`, whether or not that was caught.
pub fn none_in<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = take_hook();
        set_hook(Box::new(move |panic| {
            FIRST.with_borrow_mut(|first| _ = first.get_or_insert_with(|| panic.to_string()));
            usual(panic);
        }));
    });
    FIRST.take();
    match (catch_unwind(AssertUnwindSafe(work)), FIRST.take()) {
        (Ok(outcome), None) => Ok(outcome),
        (_, panic) => Err(panic.unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_counts_even_if_it_is_caught() {
        let caught = none_in(|| catch_unwind(|| panic!("in a driver")).is_err());
        assert!(caught.unwrap_err().contains("in a driver"));
        assert_eq!(none_in(|| 1), Ok(1));
    }
}
