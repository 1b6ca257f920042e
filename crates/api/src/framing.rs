//! Cuts a stream of JSON into documents and list items, so that a list is never held whole.
//!
//! It follows only strings and brackets. So a damaged item spoils no other, and it is for the
//! reader of a piece to find out whether that is JSON.

/// Far above what etcd stores; bounds memory when something else answers in the server's place.
pub(super) const LARGEST_OBJECT: usize = 32 << 20;
/// A buffer that outgrows this gets all its room at once. Untouched memory is free, and copies are not.
pub(super) const LARGE_OBJECT: usize = 1 << 20;

/// Each comes with the line on which it begins.
pub enum Piece<'a> {
    /// A document up to the opening bracket of its items.
    ListStart(&'a [u8]),
    /// An element of a document's `items`, or of a document that is an array.
    Item(usize, &'a mut Vec<u8>),
    /// A document, with its list of items left empty.
    Document(usize, &'a [u8]),
}

#[derive(Debug, thiserror::Error)]
pub enum LimitError {
    #[error("an object is larger than the limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the nesting is deeper than the limit of {0}")]
    TooDeep(usize),
}

#[derive(Default)]
pub struct Splitter {
    max_bytes: usize,
    max_depth: usize,
    line: usize,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
    /// The depth at which the items of the open list lie.
    list_depth: Option<usize>,
    document: Vec<u8>,
    document_line: usize,
    item: Vec<u8>,
    item_line: usize,
}

/// About what this JSON takes once it is parsed into a tree, which can be a hundred times its length.
pub(super) fn parsed_size(json: &[u8]) -> usize {
    let mut reader = Splitter::default();
    let size = |byte: &u8| match (reader.is_bracket(*byte), byte) {
        (true, b'{') => 640,
        (_, b'[' | b',') if !reader.in_string => 128,
        _ => 1,
    };
    json.iter().map(size).sum()
}

impl Splitter {
    pub fn new(max_bytes: usize, max_depth: usize) -> Self {
        Self { max_bytes, max_depth, line: 1, ..Self::default() }
    }

    /// Hands `sink` each piece that the next chunk of the stream completes.
    pub fn feed(&mut self, mut rest: &[u8], mut sink: impl FnMut(Piece)) -> Result<(), LimitError> {
        loop {
            let length = rest.iter().position(|byte| self.is_bracket(*byte));
            self.keep(rest.split_off(..length.unwrap_or(rest.len())).unwrap_or_default())?;
            match rest.split_off_first() {
                Some(&bracket @ (b'{' | b'[')) => self.open(bracket, &mut sink)?,
                Some(&bracket) => self.close(bracket, &mut sink)?,
                None => return Ok(()),
            }
        }
    }

    /// The length of the pieces that it has begun.
    pub(super) fn buffered(&self) -> usize {
        self.document.len() + self.item.len()
    }

    /// The line that the input has reached, if that is within a document.
    pub fn unfinished_at(&self) -> Option<usize> {
        (self.depth > 0).then_some(self.line)
    }

    /// Steps over one byte, and says whether it is a bracket outside strings.
    fn is_bracket(&mut self, byte: u8) -> bool {
        match byte {
            b'\n' => {
                self.line += 1;
                // No string spans lines, so a lost quote spoils one item and not all that follow.
                (self.in_string, self.after_backslash) = (false, false);
            }
            _ if self.after_backslash => self.after_backslash = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.after_backslash = true,
            b'{' | b'[' | b'}' | b']' => return !self.in_string,
            _ => {}
        }
        false
    }

    fn open(&mut self, bracket: u8, sink: &mut impl FnMut(Piece)) -> Result<(), LimitError> {
        if self.depth == self.max_depth {
            return Err(LimitError::TooDeep(self.max_depth));
        }
        if self.depth == 0 {
            self.document_line = self.line;
        } else if self.list_depth == Some(self.depth) {
            self.item_line = self.line;
        }
        let may_be_list = || self.depth == 0 || self.depth == 1 && self.follows_items_key();
        let begins_list = bracket == b'[' && self.list_depth.is_none() && may_be_list();
        self.depth += 1;
        self.keep(&[bracket])?;
        if begins_list {
            self.list_depth = Some(self.depth);
            sink(Piece::ListStart(&self.document));
        }
        Ok(())
    }

    fn follows_items_key(&self) -> bool {
        let key = self.document.trim_ascii_end().strip_suffix(b":");
        key.is_some_and(|key| key.trim_ascii_end().ends_with(b"\"items\""))
    }

    fn close(&mut self, bracket: u8, sink: &mut impl FnMut(Piece)) -> Result<(), LimitError> {
        if self.depth == 0 {
            return Ok(());
        }
        self.list_depth.take_if(|depth| *depth == self.depth);
        self.keep(&[bracket])?;
        self.depth -= 1;
        if self.list_depth == Some(self.depth) {
            sink(Piece::Item(self.item_line, &mut self.item));
            self.item.clear();
        } else if self.depth == 0 {
            sink(Piece::Document(self.document_line, &self.document));
            self.document.clear();
        }
        Ok(())
    }

    /// Adds to the piece being read. What stands between pieces is dropped.
    fn keep(&mut self, bytes: &[u8]) -> Result<(), LimitError> {
        let buffer = match self.list_depth {
            Some(depth) if self.depth > depth => &mut self.item,
            None if self.depth > 0 => &mut self.document,
            _ => return Ok(()),
        };
        buffer.extend_from_slice(bytes);
        if buffer.len() > LARGE_OBJECT {
            buffer.reserve_exact(self.max_bytes.saturating_sub(buffer.len()));
        }
        if buffer.len() > self.max_bytes {
            return Err(LimitError::TooLarge(self.max_bytes));
        }
        Ok(())
    }
}
