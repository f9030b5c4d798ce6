//! Results go to stdout, as a table or as JSON. Notes and warnings go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use comfy_table::{Table, presets};
use hawser_model::UnixMs;

pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn json(value: impl Into<serde_json::Value>) -> io::Result<()> {
    line(format_args!("{:#}", value.into()))
}

pub fn note(text: impl Display) {
    drop(writeln!(io::stderr(), "{}", printable(&text.to_string(), true)));
}

/// Names and diagnostics are other people's text, and must not drive the terminal.
pub fn printable(text: &str, keep_lines: bool) -> String {
    let is_kept = |c: char| !c.is_control() || (keep_lines && matches!(c, '\n' | '\t'));
    text.chars().map(|c| if is_kept(c) { c.to_string() } else { c.escape_default().to_string() }).collect()
}

/// Prints `when_empty` if there are no rows. Columns with empty headings get no heading line.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    when_empty: &str,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if headings.iter().any(|heading| !heading.is_empty()) {
        table.set_header(headings);
    }
    table.add_rows(
        rows.into_iter().map(|row| row.map(|cell| if cell.is_empty() { "-".into() } else { printable(&cell, false) })),
    );
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.row_count() == 0 { line(when_empty) } else { line(table.trim_fmt()) }
}

pub fn or_empty(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn instant(time: UnixMs) -> SystemTime {
    // The last moment that RFC 3339 can spell.
    UNIX_EPOCH + Duration::from_millis(time.0.min(253_402_300_799_999))
}

pub fn timestamp(time: UnixMs) -> String {
    humantime::format_rfc3339_millis(instant(time)).to_string()
}

/// In its largest unit.
pub fn age(since: UnixMs) -> String {
    match instant(since).elapsed().unwrap_or_default().as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
