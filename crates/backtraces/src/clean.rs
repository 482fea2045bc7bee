//! Removes what a terminal, an editor or a web page adds to text.

use std::borrow::Cow;

/// Afterwards lines end with a line feed, and hold no colours and no pager's prompts.
pub fn clean(text: &str) -> Cow<'_, str> {
    // A log that cannot hold an escape character spells it out.
    let escapes = pattern!(
        r"(?:\x1b|\^\[|#033|\\x1b|\\033|␛)\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b\(B"
    );
    let pager = pattern!(r"-{2,3}Type <(?:RET|return)>[^\n-]*-{2,3}[cq]?");
    let mut text = escapes.replace_all(text, "");
    if text.contains("--Type <") {
        text = pager.replace_all(&text, "").into_owned().into();
    }
    let replacements = [
        ("\r\r\n", "\n"),
        ("\r\n", "\n"),
        ("\r", "\n"),
        ("\u{a0}", " "),
        ("\u{feff}", ""),
        ("\u{200b}", ""),
        ("\u{201c}", "\""),
        ("\u{201d}", "\""),
        ("\0", ""),
    ];
    for (from, to) in replacements {
        if text.contains(from) {
            text = text.replace(from, to).into();
        }
    }
    if text.contains("Backtrace: #") || text.contains("=== Process(es):") {
        text = unflatten(&text).into();
    }
    text
}

/// A web page shows each paragraph of a report as one line.
fn unflatten(text: &str) -> String {
    let starts = pattern!(
        r" (#[0-9]+ |WFs: |Backtrace:|\[HINT\]|\[rocSHMEM\]|\[BAD\]|Process\(es\):|Total GPU |Unique backtrace )"
    );
    starts.replace_all(text, "\n$1").into_owned()
}
