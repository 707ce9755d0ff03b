//! What the first bytes of a file say that it is.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Result, bail, ensure};

use crate::cli::Format;
use crate::parse::json;

/// Enough for every signature, and for a binary file to show as one.
pub const HEAD_BYTES: usize = 1024;
pub const ARROW_FILE: &[u8] = b"ARROW1\0\0";
/// More kinds of control character than text with the oddest separators has.
const MANY_CONTROLS: u32 = 5;

/// The format, if the bytes leave no doubt of it. It fails for files that are known not to load.
pub fn format_of_content(head: &[u8]) -> Result<Option<Format>> {
    let (name, remedy) = match head {
        [b'P', b'A', b'R', b'1', next @ ..0x20, ..] if !next.is_ascii_whitespace() => return Ok(Some(Format::Parquet)),
        // A stream starts with a marker and a length.
        [0xFF, 0xFF, 0xFF, 0xFF, _, _, _, 0, ..] => return Ok(Some(Format::Arrow)),
        _ if head.starts_with(ARROW_FILE) => return Ok(Some(Format::Arrow)),
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => ("xz files", "pipe xz -dc to standard input"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] | [b'B', b'Z', b'h', _, 0x17, ..] => {
            ("bzip2 files", "pipe bzip2 -dc to standard input")
        }
        [0x04, 0x22, 0x4D, 0x18, ..] => ("lz4 files", "pipe lz4 -dc to standard input"),
        [b'7', b'z', 0xBC, 0xAF, ..] => ("7z archives", "unpack it"),
        [0xD0, 0xCF, 0x11, 0xE0, ..] => ("spreadsheets and other office documents", "save it as CSV"),
        [b'O', b'b', b'j', 1, ..] => ("Avro files", "convert it to Parquet"),
        [b'O', b'R', b'C', 0 | 0x08 | 0x0A | 0x11, ..] if is_binary(head) => ("ORC files", "convert it to Parquet"),
        [b'F', b'E', b'A', b'1', 0, ..] => ("Feather files of version 1", "write it as version 2"),
        [b'%', b'P', b'D', b'F', b'-', ..] => ("PDF documents", "export its table as CSV"),
        _ if head.starts_with(b"PGCOPY\n\xFF") => ("files of binary COPY", "load it with psql's \\copy"),
        _ if matches!(head.get(257..265), Some(b"ustar\x0000" | b"ustar  \0")) => {
            ("tar archives", "unpack it, or pipe tar -xO to standard input")
        }
        _ => return Ok(None),
    };
    bail!("{name} are not supported; {remedy}")
}

/// Whether it starts as a JSON object with a key does. Delimited text may start with an array, or with an object in the
/// first of several fields.
pub fn starts_with_object(head: &[u8]) -> bool {
    let text = head.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let Some(key @ [b'"', ..]) = text.strip_prefix(b"{").map(<[u8]>::trim_ascii_start) else { return false };
    let is_array = matches!(json::after_value(key), Some([b',' | b'}', ..]));
    let is_field = matches!(json::after_value(text), Some([b',' | b'\t' | b';' | b'|', ..]));
    !is_array && !is_field
}

/// `head` is decoded. A few odd bytes in a file of text only make bad rows.
pub fn require_text(head: &[u8]) -> Result<()> {
    ensure!(!is_binary(head), "this is a binary file; if it is text after all, add --encoding or --format");
    Ok(())
}

/// For a format that starts and ends with `signature`. Of files that `cat` has joined, the last one's footer would lead to
/// the first one's rows. `gap` lies between those rows and the footer.
pub fn require_one_file(file: &File, gap: Range<u64>, signature: &[u8]) -> Result<()> {
    const STEP: usize = 1 << 16;
    // The zero is the highest byte of a footer's length.
    let seam = [&[0], signature, signature].concat();
    for offset in gap.clone().step_by(STEP) {
        let mut block = vec![0; (STEP + seam.len()).min((gap.end - offset) as usize)];
        file.read_exact_at(&mut block, offset)?;
        ensure!(
            memchr::memmem::find(&block, &seam).is_none(),
            "several files are joined here; name each of them instead"
        );
    }
    Ok(())
}

fn is_binary(head: &[u8]) -> bool {
    let controls = head.iter().filter(|byte| **byte < b' ' && !byte.is_ascii_whitespace());
    let kinds = controls.fold(0u32, |kinds, byte| kinds | 1 << byte).count_ones();
    let zeros = memchr::memchr_iter(0, head).count();
    let is_malformed = str::from_utf8(head).is_err_and(|error| error.error_len().is_some());
    4 * zeros > head.len() || kinds >= MANY_CONTROLS && (zeros > 0 || is_malformed)
}
