//! How a step ends.

/// Ends what a step began. It does no harm to run it again.
pub type Undo<'a> = Box<dyn Fn() + 'a>;

pub fn undo<'a>(undo: impl Fn() + 'a) -> Option<Undo<'a>> {
    Some(Box::new(undo))
}

/// Switches something on now, and off in the end.
pub fn switch<'a>(set: impl Fn(bool) + 'a) -> Option<Undo<'a>> {
    set(true);
    undo(move || set(false))
}
