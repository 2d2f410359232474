//! A report or a comparison as one page, with no script or outside resource.

use super::charts::{self, escape};
use super::compare::Comparison;
use super::report::{Report, Tuning};
use super::table::{Cell, Row, Table};

const STYLE: &str = include_str!("report.css");

pub fn page(report: &Report) -> String {
    let findings = items("fault", &report.faults) + &items("finding", report.findings());
    let tuning = report.tuning.as_ref().map(|it| tuning(it, report));
    let body = format!(
        "<p>{}</p>\n<ul>{findings}</ul>\n{}{}<h2>Figures</h2>\n{}",
        escape(&report.heading()),
        tuning.unwrap_or_default(),
        charts::all(report),
        table(&report.table()),
    );
    document("Load test", &body)
}

pub fn comparison_page(comparison: &Comparison) -> String {
    let reports = items("report", &comparison.reports);
    let findings = items("fault", comparison.failures()) + &items("warning", &comparison.warnings);
    let table = table(&comparison.table);
    document(
        "Load tests compared",
        &format!("<ol>{reports}</ol>\n<ul>{findings}</ul>\n{table}"),
    )
}

fn document(title: &str, body: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>drover: {title}</title>\n<style>\n{STYLE}</style>\n<h1>{title}</h1>\n{body}</html>\n"
    )
}

fn tuning(tuning: &Tuning, report: &Report) -> String {
    format!(
        "<h2>Tuned limits</h2>\n<p>{}</p>\n<pre>{}</pre>\n{}",
        escape(&tuning.finding),
        escape(&tuning.section),
        tuning.table(report).as_ref().map(table).unwrap_or_default(),
    )
}

fn items(class: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let item = |text: &str| format!("<li class=\"{class}\">{}</li>", escape(text));
    texts.into_iter().map(|text| item(text.as_ref())).collect()
}

fn table(table: &Table) -> String {
    let cell = |cell: &Cell| {
        let class = if cell.is_regression {
            " class=\"fault\""
        } else {
            ""
        };
        format!("<td{class}>{}</td>", escape(&cell.text))
    };
    let row = |row: &Row| match (escape(&row.name), table.header.len()) {
        (name, width) if row.cells.is_empty() => {
            format!("<tr><th colspan=\"{width}\">{name}</th></tr>\n")
        }
        (name, _) => format!(
            "<tr><td>{name}</td>{}</tr>\n",
            String::from_iter(row.cells.iter().map(cell))
        ),
    };
    let header = table
        .header
        .iter()
        .map(|name| format!("<th>{}</th>", escape(name)));
    let (header, rows) = (
        String::from_iter(header),
        String::from_iter(table.rows.iter().map(row)),
    );
    format!("<div class=\"table\"><table>\n<tr>{header}</tr>\n{rows}</table></div>\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::Sample;
    use super::super::saved::Saved;
    use super::*;

    #[test]
    fn text_from_saved_reports_stays_text() {
        let saved = |markup: &str| {
            let stages = json!([{ "stage": markup, "seconds": 1 }]);
            let report = json!({ "controller": markup, "cloud": markup, "stages": stages, "faults": [markup] });
            Saved {
                name: markup.into(),
                report,
            }
        };
        let comparison = Comparison::new(&saved("<script>"), &[saved("<script>\u{1b}")], Some(0.1));
        let page = comparison_page(&comparison);
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
        assert!(!comparison.to_string().contains('\u{1b}'));
    }

    #[test]
    fn names_from_outside_stay_text() {
        let markup = || "<script>".to_owned();
        let sample = |at| Sample {
            at,
            phases: [(markup(), 1)].into(),
            calls: [(markup(), 1)].into(),
            queue_depth: None,
        };
        let page = page(&Report {
            controller: markup(),
            faults: vec![markup()],
            samples: vec![sample(0.0), sample(1.0)],
            ..Report::default()
        });
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
    }
}
