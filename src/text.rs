//! Formatting numbers and user-supplied text for messages and results.

/// Users' text without the control characters that a terminal or an SVG file would act on.
pub(crate) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

/// Printable text of at most `most` characters, with an ellipsis if it was cut.
pub(crate) fn label(text: &str, most: usize) -> String {
    let text = printable(text);
    if text.chars().count() > most { text.chars().take(most - 1).chain(['…']).collect() } else { text }
}

/// Some names in quotes, for a message.
pub(crate) fn listed(names: &[String]) -> String {
    let shown: Vec<String> = names.iter().take(12).map(|name| format!("'{}'", label(name, 40))).collect();
    shown.join(", ") + &if names.len() > 12 { format!(" and {} more", names.len() - 12) } else { String::new() }
}

/// Formats a number with four significant digits.
pub(crate) fn short(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-3..1e7).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

/// The shortest text that reads back as exactly this value.
pub(crate) fn exact(value: f64) -> String {
    if value == 0.0 || (1e-5..1e16).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}
