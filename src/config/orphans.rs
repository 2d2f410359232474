//! The keys of `[orphans]`.

use super::table::Table;
use super::values::{duration, duration_or_zero, switch};
use crate::model::OrphanPolicy;

pub fn read(table: &mut Table<'_>, into: &mut OrphanPolicy) {
    table.set("delete", &mut into.delete, switch);
    table.set("period", &mut into.period, duration);
    table.set("min_age", &mut into.min_age, duration_or_zero);
}
