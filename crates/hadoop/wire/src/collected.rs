//! The files in which YARN collects a node's logs of one application, and where it keeps them.
//!
//! Each is a TFile with one uncompressed block. We add a block that Hadoop's readers pass over, and put it first: an
//! index of our own, by which a reader can go straight to the bytes that it wants.

use hawser_model::{ApplicationId, ContainerId, Invalid, User, require};

const MAGIC: [u8; 16] = 0xd111_d368_91b5_d7b6_39df_4140_92ba_e150_u128.to_be_bytes();
/// 1.0, of both the TFile and the container of blocks beneath it.
const VERSION: [u8; 4] = [0, 1, 0, 0];
const UNCOMPRESSED: &[u8] = b"none";
/// Before our index's length. A file from a stock NodeManager has something else there.
const INDEX_MARK: [u8; 4] = *b"hwsr";
/// What a file begins with. Our index follows, and then its body.
pub const HEAD_BYTES: u64 = 24;
/// Of one [`Piece`]: Hadoop reads a chunk's length as a 32-bit number.
pub const PIECE_BYTES: u64 = 1 << 30;
/// Enough for half a million pieces.
const INDEX_BYTES: u64 = 64 << 20;
/// Between a user's folder and the folders of their applications.
pub const BUCKETS: &str = "bucket-logs-tfile";

/// Within the store.
pub fn folder(user: &User, application: ApplicationId) -> Result<String, Invalid> {
    require!(!user.as_str().contains('/') && !user.as_str().starts_with('.'), "{user} cannot name a folder");
    Ok(format!("{user}/{BUCKETS}/{:04}/{application}", application.number % 10_000))
}

/// What the name of each file from the node at this address begins with.
pub fn file_prefix(address: &str) -> String {
    format!("{}_", address.replace([':', '/'], "_"))
}

/// A stretch of one log.
pub struct Piece<'a> {
    pub container: ContainerId,
    pub name: &'a str,
    pub length: u64,
}

/// All of a file but the logs' own bytes.
pub struct Layout {
    /// What comes before each piece.
    pub before: Vec<Vec<u8>>,
    /// Where each piece begins, counted from the start of the body.
    pub positions: Vec<u64>,
    data_bytes: u64,
    records: u64,
    last_key: Vec<u8>,
    pending: Vec<u8>,
}

/// TFile's own form of a number, which is not that of Hadoop's other files. Readers take any that fits, so only the
/// shortest and the longest are used.
fn put_number(out: &mut Vec<u8>, number: i64) {
    const EIGHT_BYTES_FOLLOW: i8 = -121;
    match number {
        -32..128 => out.push(number as u8),
        _ => {
            out.push(EIGHT_BYTES_FOLLOW as u8);
            out.extend(number.to_be_bytes());
        }
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as i64);
    out.extend(bytes);
}

/// As Java's `writeUTF` writes it: each UTF-16 unit on its own, and NUL in two bytes.
fn java_text(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for unit in text.encode_utf16() {
        let six = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => bytes.push(unit as u8),
            0 | 0x80..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, six(0)]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, six(6), six(0)]),
        }
    }
    [&(bytes.len() as u16).to_be_bytes(), &*bytes].concat()
}

impl Layout {
    /// The pieces of one container must be together.
    pub fn new(owner: &User, pieces: &[Piece<'_>]) -> Self {
        let (before, positions, last_key, pending) = Default::default();
        let mut layout = Self { before, positions, data_bytes: 0, records: 0, last_key, pending };
        let facts = [("VERSION", 1u32.to_be_bytes().into()), ("APPLICATION_ACL", Vec::new())];
        for (key, value) in facts.into_iter().chain([("APPLICATION_OWNER", java_text(owner.as_str()))]) {
            layout.begin_record(key);
            put_bytes(&mut layout.pending, &value);
        }
        for group in pieces.chunk_by(|one, next| one.container == next.container) {
            layout.begin_record(&group[0].container.to_string());
            for (at, piece) in group.iter().enumerate() {
                let heading = [java_text(piece.name), java_text(&piece.length.to_string())].concat();
                let chunk = heading.len() as i64 + piece.length as i64;
                // A negative length says that the value has another chunk.
                put_number(&mut layout.pending, if at + 1 == group.len() { chunk } else { -chunk });
                layout.pending.extend(heading);
                layout.positions.push(layout.data_bytes + layout.pending.len() as u64);
                layout.data_bytes += layout.pending.len() as u64 + piece.length;
                layout.before.push(std::mem::take(&mut layout.pending));
            }
        }
        layout
    }

    fn begin_record(&mut self, key: &str) {
        (self.last_key, self.records) = (java_text(key), self.records + 1);
        put_bytes(&mut self.pending, &self.last_key);
    }

    /// What comes before the body, and what comes after its last piece.
    pub fn head_and_tail(&self, index: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let head = [&MAGIC[..], &INDEX_MARK, &(index.len() as u32).to_be_bytes(), index].concat();
        let (mut tail, tail_start) = (self.pending.clone(), head.len() as u64 + self.data_bytes);
        let region = |start: u64, length: u64| {
            let mut out = Vec::new();
            // Its stored length, and its length once unpacked.
            [start, length, length].into_iter().for_each(|it| put_number(&mut out, it as i64));
            out
        };

        let mut facts = VERSION.to_vec();
        put_number(&mut facts, self.records as i64);
        // No comparator: the keys are in no order.
        put_bytes(&mut facts, b"");
        let (mut keys, mut first, mut last) = (Vec::new(), Vec::new(), Vec::new());
        put_bytes(&mut first, &java_text("VERSION"));
        put_bytes(&mut last, &self.last_key);
        put_number(&mut last, self.records as i64);
        [first, last].iter().for_each(|it| put_bytes(&mut keys, it));
        let mut blocks = Vec::new();
        put_bytes(&mut blocks, UNCOMPRESSED);
        put_number(&mut blocks, 1);
        blocks.extend(region(head.len() as u64, self.data_bytes + tail.len() as u64));

        let mut named = vec![("hawser.index", region(HEAD_BYTES, index.len() as u64))];
        for (name, block) in [("TFile.meta", facts), ("TFile.index", keys), ("BCFile.index", blocks)] {
            named.push((name, region(tail_start + tail.len() as u64, block.len() as u64)));
            tail.extend(block);
        }
        let names_start = tail_start + tail.len() as u64;
        put_number(&mut tail, named.len() as i64);
        for (name, region) in named {
            put_bytes(&mut tail, format!("data:{name}").as_bytes());
            put_bytes(&mut tail, UNCOMPRESSED);
            tail.extend(region);
        }
        tail.extend([&names_start.to_be_bytes()[..], &VERSION, &MAGIC].concat());
        (head, tail)
    }
}

/// From a file's first [`HEAD_BYTES`].
pub fn index_length(head: &[u8]) -> Result<u64, Invalid> {
    let length = head.strip_prefix(&MAGIC).and_then(|it| it.strip_prefix(&INDEX_MARK)).and_then(|it| it.first_chunk());
    let length = u32::from_be_bytes(*length.ok_or_else(|| Invalid("it is not a file of Hawser's logs".into()))?);
    require!((1..=INDEX_BYTES).contains(&length.into()), "its index is empty, or over the size limit");
    Ok(length.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_piece_is_where_the_layout_says() {
        let logs = [(1, "stdout", "a".repeat(300)), (1, "stderr", String::new()), (2, "stdout", "b\n".into())];
        let pieces = logs.each_ref().map(|(number, name, text)| Piece {
            container: format!("container_5_0002_01_00000{number}").parse().unwrap(),
            name,
            length: text.len() as u64,
        });
        let layout = Layout::new(&"etl".parse().unwrap(), &pieces);
        let (mut file, tail) = layout.head_and_tail(b"index");
        layout.before.iter().zip(&logs).for_each(|(before, log)| file.extend([before, log.2.as_bytes()].concat()));
        file.extend(tail);
        let body = &file[(HEAD_BYTES + index_length(&file).unwrap()) as usize..];
        for (&position, (.., text)) in layout.positions.iter().zip(&logs) {
            let (before, from) = body.split_at(position as usize);
            assert!(from.starts_with(text.as_bytes()) && before.ends_with(text.len().to_string().as_bytes()));
        }
        assert!(index_length(&file[..23]).is_err() && index_length(&[MAGIC, MAGIC].concat()).is_err());
    }

    #[test]
    fn text_is_written_as_java_writes_it() {
        assert_eq!(java_text("aé\0😀"), b"\x00\x0ba\xc3\xa9\xc0\x80\xed\xa0\xbd\xed\xb8\x80");
    }
}
