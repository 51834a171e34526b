//! `explain`.

use std::fmt::{self, Display, Formatter};

use anyhow::Result;

use super::Context;
use crate::api::{Explanation, Question};
use crate::config::printable;
use crate::observe::text::count;

pub fn explain(context: &Context, question: &Question) -> Result<()> {
    context.print(
        &context.client()?.get("explain", question)?,
        Explanation::to_string,
    )
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let outcome = if self.delay_ms > 0 {
            &format!(
                "would be HELD for {} ms, and then pass",
                count(self.delay_ms)
            )
        } else if self.verdict == "pass" {
            "would PASS"
        } else {
            "would be DROPPED"
        };
        write!(
            f,
            "A packet from {} {outcome}: {}",
            self.source,
            printable(&self.reason)
        )?;
        if let Some((file, line)) = self.file.as_ref().zip(self.line) {
            write!(f, "\n  at {}:{line}", printable(&file.to_string_lossy()))?;
        }
        for budget in &self.limits {
            write!(
                f,
                "\n  {} of {} {} left under {}",
                count(budget.left),
                count(budget.burst),
                budget.unit,
                budget.limit
            )?;
        }
        for line in self.findings.lines() {
            write!(f, "\n  {line}")?;
        }
        if !self.assumed.is_empty() {
            write!(f, "\nAssumed: {}.", printable(&self.assumed.join(", ")))?;
        }
        Ok(())
    }
}
