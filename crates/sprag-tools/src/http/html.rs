//! HTML as text in the manner of Markdown. It works on tokens and builds no tree, so its time is linear in any page.

use encoding_rs::Encoding;
use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use reqwest::Url;

use crate::text::escaped;

/// Elements whose content nobody reads.
const HIDDEN: [&str; 7] = ["script", "style", "template", "svg", "iframe", "noembed", "noscript"];
/// Elements that stand between blank lines, and those that have lines of their own.
const PARAGRAPHS: [&str; 9] = ["title", "p", "blockquote", "table", "dl", "figure", "article", "section", "hr"];
const LINES: [&str; 17] = [
    "div",
    "br",
    "tr",
    "dt",
    "dd",
    "header",
    "footer",
    "nav",
    "main",
    "aside",
    "form",
    "fieldset",
    "address",
    "caption",
    "figcaption",
    "summary",
    "option",
];
const MAX_INDENT: usize = 8;
const MAX_LINK: usize = 2000;

#[derive(Default)]
struct Writer {
    text: String,
    /// What is due before the next word: line breaks or a space, and then a mark such as `## `.
    breaks: usize,
    space: bool,
    marks: String,
    /// The hidden element that is open, and how many of its name are.
    hidden: Option<(String, usize)>,
    /// For each open list, the number of its next item if it has numbers.
    lists: Vec<Option<u64>>,
    open_pres: usize,
    /// How many cells the row has had.
    cells: usize,
    /// Where the open link leads.
    link: Option<String>,
    /// That link has text, so its `[` is written.
    is_in_link: bool,
}

/// It stops once it has more than `limit` bytes. `url` is the page's own.
pub fn to_text(html: &str, url: &Url, limit: usize) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let (mut writer, mut base) = (Writer::default(), url.clone());
    for Ok(token) in Tokenizer::new_with_emitter(html, emitter) {
        match token {
            _ if writer.text.len() > limit => break,
            Token::StartTag(tag) if &tag.name[..] == b"base" => base = target(&tag, url).unwrap_or(base),
            Token::StartTag(tag) => writer.open(&tag, &base),
            Token::EndTag(tag) => writer.close(&escaped(&tag.name)),
            Token::String(text) if writer.hidden.is_none() => writer.words(&escaped(&text.value)),
            _ => {}
        }
    }
    writer.close("a");
    writer.text
}

/// The encoding that a `<meta>` in the start of a page declares.
pub fn charset(start: &[u8]) -> Option<&'static Encoding> {
    let declared = |token| match token {
        Token::StartTag(tag) if &tag.name[..] == b"meta" => {
            let in_content = || Some(attribute(&tag, "content")?.to_lowercase().split_once("charset=")?.1.to_owned());
            Encoding::for_label(attribute(&tag, "charset").or_else(in_content)?.as_bytes())
        }
        _ => None,
    };
    // A page whose tags can be read as ASCII is not UTF-16, whatever it says.
    Tokenizer::new(start).flatten().find_map(declared).map(Encoding::output_encoding)
}

fn attribute(tag: &StartTag<()>, name: &str) -> Option<String> {
    tag.attributes.get(name.as_bytes()).map(|value| escaped(&value.value))
}

/// Where `href` leads, if that is another page.
fn target(tag: &StartTag<()>, base: &Url) -> Option<Url> {
    let href = attribute(tag, "href").filter(|href| !href.starts_with('#') && base.as_str().len() <= MAX_LINK)?;
    let is_useful = |url: &Url| matches!(url.scheme(), "http" | "https" | "mailto") && url.as_str().len() <= MAX_LINK;
    base.join(&href).into_iter().find(is_useful)
}

fn heading_level(name: &str) -> Option<usize> {
    if let [b'h', level @ b'1'..=b'6'] = name.as_bytes() { Some(usize::from(level - b'0')) } else { None }
}

impl Writer {
    fn open(&mut self, tag: &StartTag<()>, base: &Url) {
        let name = escaped(&tag.name);
        if let Some((hidden, depth)) = &mut self.hidden {
            *depth += usize::from(*hidden == name && !tag.self_closing);
            return;
        }
        match name.as_str() {
            "svg" if tag.self_closing => {}
            _ if HIDDEN.contains(&name.as_str()) => self.hidden = Some((name, 1)),
            "br" if self.open_pres > 0 => self.text.push('\n'),
            "pre" => {
                self.open_pres += 1;
                self.fence(2, 1);
            }
            _ if self.open_pres > 0 => self.break_after(&name),
            "ul" | "ol" => {
                self.break_after(&name);
                let start = || attribute(tag, "start").and_then(|start| start.parse().ok()).unwrap_or(1);
                self.lists.push((name == "ol").then(start));
            }
            "li" => {
                self.break_after(&name);
                let indent = "  ".repeat(self.lists.len().saturating_sub(1).min(MAX_INDENT));
                self.marks = match self.lists.last_mut() {
                    Some(Some(next)) => format!("{indent}{}. ", std::mem::replace(next, next.saturating_add(1))),
                    _ => format!("{indent}- "),
                };
            }
            "td" | "th" => {
                // Empty cells are marked too, or values would move to other columns.
                self.space = true;
                if self.cells > 0 {
                    self.words("| ");
                }
                self.cells += 1;
            }
            "a" => {
                self.close("a");
                self.link = target(tag, base).map(String::from);
            }
            "img" => {
                let alt = attribute(tag, "alt").filter(|alt| !alt.trim().is_empty());
                alt.into_iter().for_each(|alt| self.words(&format!("(image: {})", alt.trim())));
            }
            "code" => self.words("`"),
            "del" | "s" => self.words("~~"),
            "sup" => self.words("^"),
            _ => {
                self.break_after(&name);
                if let Some(level) = heading_level(&name) {
                    self.marks = "#".repeat(level) + " ";
                }
            }
        }
    }

    fn close(&mut self, name: &str) {
        if let Some((hidden, depth)) = &mut self.hidden {
            *depth -= usize::from(hidden == name);
            self.hidden.take_if(|(_, depth)| *depth == 0);
            return;
        }
        match name {
            "pre" if self.open_pres > 0 => {
                self.fence(1, 2);
                self.open_pres -= 1;
            }
            "a" => {
                // A link without text is left out.
                if let (Some(target), true) = (self.link.take(), std::mem::take(&mut self.is_in_link)) {
                    self.text += &format!("]({target})");
                }
            }
            _ if self.open_pres > 0 => self.break_after(name),
            "code" => self.text.push('`'),
            "del" | "s" => self.text += "~~",
            _ => {
                if matches!(name, "ul" | "ol") {
                    self.lists.pop();
                }
                if name == "li" || heading_level(name).is_some() {
                    self.marks.clear();
                }
                self.break_after(name);
            }
        }
    }

    /// Asks for the line breaks that go with the start or the end of an element.
    fn break_after(&mut self, name: &str) {
        let is_list = matches!(name, "ul" | "ol");
        let breaks = match PARAGRAPHS.contains(&name) || is_list || heading_level(name).is_some() {
            true if self.lists.is_empty() => 2,
            is_block => usize::from(is_block || name == "li" || LINES.contains(&name)),
        };
        if matches!(name, "tr" | "table") {
            self.cells = 0;
        }
        match self.cells {
            0 => self.breaks = self.breaks.max(breaks),
            // A row stays on one line.
            _ => self.space |= breaks > 0,
        }
    }

    fn fence(&mut self, before: usize, after: usize) {
        self.breaks = self.breaks.max(before);
        self.write("```");
        self.breaks = after;
    }

    fn words(&mut self, text: &str) {
        if self.open_pres > 0 {
            // The line break that is due stands for one that the text starts with.
            return self.write(text.strip_prefix('\n').filter(|_| self.breaks > 0).unwrap_or(text));
        }
        for (at, word) in text.split(|c: char| c.is_ascii_whitespace() || c == '\u{a0}').enumerate() {
            self.space |= at > 0;
            if !word.is_empty() {
                self.write(word);
            }
        }
    }

    fn write(&mut self, word: &str) {
        let ended = self.text.bytes().rev().take(2).take_while(|byte| *byte == b'\n').count();
        match self.breaks {
            _ if self.text.is_empty() => {}
            0 if self.space && ended == 0 => self.text.push(' '),
            breaks => self.text += &"\n".repeat(breaks.saturating_sub(ended)),
        }
        (self.breaks, self.space) = (0, false);
        self.text += &std::mem::take(&mut self.marks);
        if self.link.is_some() && !std::mem::replace(&mut self.is_in_link, true) {
            self.text.push('[');
        }
        self.text += word;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(html: &str) -> String {
        to_text(html, &Url::parse("https://a.example/docs/page").unwrap(), 10_000)
    }

    #[test]
    fn a_page_keeps_its_words_and_its_structure() {
        let cases = [
            ("<title>T &amp; U</title><h2> A\n b</h2><p>c<b>d</b> e<br>f<p>g", "T & U\n\n## A b\n\ncd e\nf\n\ng"),
            ("a<script>if (1 < 2) '<p>x'</script><style>p{}</style><svg><svg></svg>y</svg><svg/><!-- z -->b", "ab"),
            ("<ol start=3><li><p>a</p><ul><li>b</ul><li>c</ol>d", "3. a\n  - b\n4. c\n\nd"),
            ("<a href='../x?a=1&amp;b'> y </a><a href=#top>z</a><a href=/e></a>", "[y](https://a.example/x?a=1&b) z"),
            ("<base href='//b.example/'><a href=x><img alt=Logo>", "[(image: Logo)](https://b.example/x)"),
            ("a<pre>\n x  &lt;\n\n<code>y</code>\n</pre>b <code>c</code>", "a\n\n```\n x  <\n\ny\n```\n\nb `c`"),
            ("<table><tr><th><th>a<th>b<tr><td><p>1</p><td><td>3</table>x", "| a | b\n1 | | 3\n\nx"),
            ("<del>$9</del> 10<sup>6</sup>", "~~$9~~ 10^6"),
        ];
        for (html, expected) in cases {
            assert_eq!(text(html), expected, "{html}");
        }
    }

    #[test]
    fn deep_nesting_and_long_links_cannot_blow_a_page_up() {
        assert_eq!(text(&("<div><ul><b>".repeat(50_000) + "<li>x")).trim(), "- x");
        let links = format!("<base href='/{}/'>{}", "a".repeat(1900), "<a href=x>x</a>".repeat(10_000));
        assert!((10_000..12_100).contains(&text(&links).len()));
    }

    #[test]
    fn a_page_may_declare_its_charset_in_two_ways() {
        assert_eq!(charset(b"<meta name=a><META charset='latin1'>"), Some(encoding_rs::WINDOWS_1252));
        let old = b"<meta http-equiv=content-type content='text/html; Charset=Shift_JIS'>";
        assert_eq!(charset(old), Some(encoding_rs::SHIFT_JIS));
        assert_eq!(charset(b"<meta charset=utf-16>"), Some(encoding_rs::UTF_8));
    }
}
