//! A table of figures, for the terminal and for HTML.

use std::fmt;

use comfy_table::{CellAlignment, presets};
use serde_json::Value;

use super::figures::{Figure, Reading};
use crate::sim::objects::text;
use crate::telemetry::logs::one_line;

pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: String,
    /// A row that heads those below it has none.
    pub cells: Vec<Cell>,
}

#[derive(Default)]
pub struct Cell {
    pub text: String,
    pub is_regression: bool,
}

impl From<Reading> for Cell {
    fn from(reading: Reading) -> Self {
        Self {
            text: reading.to_string(),
            is_regression: false,
        }
    }
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = String>) -> Self {
        Self {
            header: [String::new()].into_iter().chain(columns).collect(),
            rows: Vec::new(),
        }
    }

    /// A row with no cell is left out.
    pub fn add(&mut self, name: String, cells: impl IntoIterator<Item = Option<Cell>>) {
        let cells = Vec::from_iter(cells);
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(Option::unwrap_or_default).collect();
            self.rows.push(Row { name, cells });
        }
    }

    /// A column for each named report, and under each of `stages` a row for each of `figures`.
    /// `cell` is given the stage's name, the figure and the column, and has the last word.
    pub fn side_by_side<'a>(
        reports: &[(&str, &Value)],
        stages: impl IntoIterator<Item = &'a str>,
        figures: &[Figure],
        mut cell: impl FnMut(&str, &Figure, usize, Reading) -> Cell,
    ) -> Self {
        let mut table = Self::new(reports.iter().map(|(name, _)| name.to_string()));
        for stage in stages {
            table.rows.push(Row {
                name: stage.into(),
                cells: Vec::new(),
            });
            for figure in figures {
                let cells = reports.iter().enumerate().map(|(column, (_, report))| {
                    let reading = figure.read(stage_of(report, stage)?)?;
                    Some(cell(stage, figure, column, reading))
                });
                table.add(format!("  {}", figure.name), cells);
            }
        }
        table
    }
}

/// Those of a report's JSON.
pub fn stages_of(report: &Value) -> &[Value] {
    report
        .get("stages")
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

pub fn stage_of<'a>(report: &'a Value, name: &str) -> Option<&'a Value> {
    stages_of(report)
        .iter()
        .find(|it| text(it, "/stage") == name)
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        let line = |row: &Row| {
            let cells = row.cells.iter().map(|cell| cell.text.clone());
            Vec::from_iter([one_line(&row.name)].into_iter().chain(cells))
        };
        table
            .load_style(presets::NOTHING)
            .set_header(self.header.iter().map(|name| one_line(name)))
            .add_rows(self.rows.iter().map(line));
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        f.write_str(&table.trim_fmt())
    }
}
