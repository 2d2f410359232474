//! Kubernetes quantities. The API server respells them, so `1024Mi` comes back as `1Gi`.

const SUFFIXES: [(&str, f64, i32); 13] = [
    ("Ki", 1024.0, 1),
    ("Mi", 1024.0, 2),
    ("Gi", 1024.0, 3),
    ("Ti", 1024.0, 4),
    ("Pi", 1024.0, 5),
    ("Ei", 1024.0, 6),
    ("m", 1000.0, -1),
    ("k", 1000.0, 1),
    ("M", 1000.0, 2),
    ("G", 1000.0, 3),
    ("T", 1000.0, 4),
    ("P", 1000.0, 5),
    ("E", 1000.0, 6),
];

pub fn same_amount(one: &str, other: &str) -> bool {
    one == other || thousandths(one).is_some_and(|one| Some(one) == thousandths(other))
}

pub fn amount(text: &str) -> Option<f64> {
    Some(thousandths(text.trim())? / 1000.0)
}

pub fn mebibytes(text: &str) -> Option<f64> {
    Some(amount(text)? / f64::from(1 << 20))
}

fn thousandths(text: &str) -> Option<f64> {
    let scaled = SUFFIXES
        .iter()
        .find_map(|(suffix, base, power)| Some((text.strip_suffix(suffix)?, base.powi(*power))));
    let (number, scale) = scaled.unwrap_or((text, 1.0));
    Some((number.parse::<f64>().ok()? * scale * 1000.0).round())
}
