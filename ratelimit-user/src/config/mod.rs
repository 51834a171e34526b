//! From the text of a rule file to a validated [`Config`]. It reads files and nothing else.

mod model;

pub use model::*;
