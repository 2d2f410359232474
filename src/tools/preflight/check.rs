//! One line of the report.

use serde::Serialize;

#[derive(Serialize)]
pub struct Check {
    pub result: Verdict,
    /// `crd`, `rbac`, `hold`, `lease`, `secret`, `cloud`, `limit` or `template`.
    check: &'static str,
    subject: String,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Worth knowing, or not checked, and no reason to stop.
    Warning,
    Failed,
}

impl Verdict {
    pub fn on(self, check: &'static str, subject: impl ToString, detail: impl ToString) -> Check {
        Check {
            result: self,
            check,
            subject: subject.to_string(),
            detail: detail.to_string(),
        }
    }
}

impl Check {
    pub fn row(&self) -> [&str; 4] {
        let result = match self.result {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
        };
        [result, self.check, &self.subject, &self.detail]
    }
}
