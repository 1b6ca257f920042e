//! A strict PEM reader. Go skips blocks it cannot read; here they are an error, so the two never
//! settle on different blocks.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub struct Block<'a> {
    pub label: &'a str,
    /// `None` if the body is not plain base64, or the block never ends.
    pub der: Option<Vec<u8>>,
}

/// The blocks in `text`, and whether anything but blank lines stands outside them.
pub fn blocks(text: &str) -> (Vec<Block<'_>>, bool) {
    let mut blocks = Vec::new();
    let mut stray_text = false;
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let Some(label) = boundary(line, "-----BEGIN ") else {
            stray_text |= !line.trim().is_empty();
            continue;
        };
        let mut body = String::new();
        let mut der = None;
        for line in lines.by_ref() {
            if let Some(end) = boundary(line, "-----END ") {
                der = STANDARD.decode(&body).ok().filter(|_| end == label);
                break;
            }
            body.push_str(line);
        }
        blocks.push(Block { label, der });
    }
    (blocks, stray_text)
}

fn boundary<'a>(line: &'a str, opening: &str) -> Option<&'a str> {
    line.trim_end_matches([' ', '\t']).strip_prefix(opening)?.strip_suffix("-----")
}
