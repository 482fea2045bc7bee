//! Shortens text to a width on the screen.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// With an ellipsis where it was cut.
pub fn cut(text: &str, width: usize) -> Cow<'_, str> {
    // A character without a width counts too, so that the bytes are bounded as well.
    let columns = |c: char| c.width().unwrap_or(0).max(1);
    if text.chars().map(columns).sum::<usize>() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += columns(*c);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// The spaces that fill the text up to this width.
pub fn padding(text: &str, width: usize) -> String {
    " ".repeat(width.saturating_sub(text.width()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_take_two_columns() {
        assert_eq!([cut("forward", 7), cut("forward", 5), cut("前向传播", 5)], ["forward", "forw…", "前向…"]);
        assert_eq!(padding("前向", 6), "  ");
    }
}
