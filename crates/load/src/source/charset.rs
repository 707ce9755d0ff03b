//! Text to UTF-8 and back. A malformed byte is carried along in a form that is not UTF-8 either, so that its row is
//! rejected and reaches the reject file as it was written.

use std::io::{self, Read};

use encoding_rs::{Decoder, DecoderResult, UTF_16BE, UTF_16LE};

use super::produced;
use crate::encoding::Encoding;

/// Stands before the two halves of a malformed byte, each of which has its high bit set.
const MALFORMED: u8 = 0xFF;
/// More bytes than a decoder holds back between calls.
const HISTORY: usize = 8;
const READ_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct Charset {
    pub encoding: Encoding,
    mark_length: usize,
}

impl Charset {
    pub(super) const MARKED_UTF_8: Self = Self { encoding: Encoding::UTF_8, mark_length: 3 };

    pub(super) fn unmarked(encoding: Encoding) -> Self {
        Self { encoding, mark_length: 0 }
    }

    /// Decodes a stream that begins with `head`. A byte-order mark wins over the named encoding.
    pub(super) fn decode<'a>(
        head: &[u8],
        mut bytes: Box<dyn Read + 'a>,
        named: Option<Encoding>,
    ) -> io::Result<(Self, Box<dyn Read + 'a>)> {
        let marked = encoding_rs::Encoding::for_bom(head).map(|(encoding, length)| (Encoding::Web(encoding), length));
        let (encoding, mark_length) = marked.unwrap_or((named.unwrap_or(Encoding::UTF_8), 0));
        bytes.read_exact(&mut vec![0; mark_length])?;
        let charset = Self { encoding, mark_length };
        if encoding.is_utf8() {
            return Ok((charset, bytes));
        }
        let mut decoder = match encoding {
            Encoding::Web(encoding) => Some(encoding.new_decoder_without_bom_handling()),
            Encoding::Dos(..) => None,
        };
        let mut input = vec![0; HISTORY];
        let text = produced(move |out| {
            input.drain(..input.len() - HISTORY);
            let is_last = bytes.by_ref().take(READ_BYTES).read_to_end(&mut input)? == 0;
            match &mut decoder {
                Some(decoder) => decode_from(decoder, &input, HISTORY, is_last, out),
                None => decode_value(encoding, &input[HISTORY..], out),
            }
            Ok(!is_last)
        });
        Ok((charset, text))
    }

    /// Where the text starts in its file, if it is stored as it is read.
    pub(super) fn text_offset(self) -> Option<u64> {
        self.encoding.is_utf8().then_some(self.mark_length as u64)
    }

    pub fn byte_order_mark(self) -> Vec<u8> {
        if self.mark_length > 0 { self.encode("\u{FEFF}".as_bytes()) } else { Vec::new() }
    }

    /// The bytes from which `text` was decoded.
    pub fn encode(self, text: &[u8]) -> Vec<u8> {
        let encoding = match self.encoding {
            _ if self.encoding.is_utf8() => return text.to_vec(),
            Encoding::Dos(_, page) => return page.encode_lossy(&String::from_utf8_lossy(text), b'?').into_owned(),
            Encoding::Web(encoding) => encoding,
        };
        let mut out = Vec::new();
        for (index, mut part) in text.split(|&byte| byte == MALFORMED).enumerate() {
            if let (1.., [high, low, rest @ ..]) = (index, part) {
                out.push(high << 4 | low & 0xF);
                part = rest;
            }
            let part = String::from_utf8_lossy(part);
            if encoding == UTF_16LE {
                out.extend(part.encode_utf16().flat_map(u16::to_le_bytes));
            } else if encoding == UTF_16BE {
                out.extend(part.encode_utf16().flat_map(u16::to_be_bytes));
            } else {
                out.extend_from_slice(&encoding.encode(&part).0);
            }
        }
        out
    }
}

/// Decodes one whole value.
pub(super) fn decode_value(encoding: Encoding, value: &[u8], out: &mut Vec<u8>) {
    match encoding {
        _ if encoding.is_utf8() || value.is_ascii() => out.extend_from_slice(value),
        Encoding::Dos(_, page) => out.extend_from_slice(page.decode_lossy(value).as_bytes()),
        Encoding::Web(encoding) => decode_from(&mut encoding.new_decoder_without_bom_handling(), value, 0, true, out),
    }
}

/// Decodes `input[position..]`. The bytes before it are those that the decoder saw last.
fn decode_from(decoder: &mut Decoder, input: &[u8], mut position: usize, is_last: bool, out: &mut Vec<u8>) {
    let mut buffer = [0; 4096];
    loop {
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(&input[position..], &mut buffer, is_last);
        position += read;
        out.extend_from_slice(&buffer[..written]);
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(length, read_after) => {
                let end = position - usize::from(read_after);
                let bytes = &input[end - usize::from(length)..end];
                out.extend(bytes.iter().flat_map(|byte| [MALFORMED, 0x80 | byte >> 4, 0x80 | byte & 0xF]));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn any_bytes_come_back_as_written_and_are_utf8_only_if_well_formed(
            bytes in prop::collection::vec(prop_oneof![any::<u8>(), Just(0xD8), Just(0xDC), Just(0)], 0..40),
            encoding in prop::sample::select(vec![UTF_16LE, UTF_16BE, encoding_rs::WINDOWS_1253, encoding_rs::EUC_KR]),
            padding in prop_oneof![Just(0), Just(READ_BYTES as usize - 6)],
        ) {
            let bytes = [vec![b'a'; padding], bytes].concat();
            let (charset, mut stream) = Charset::decode(&[], Box::new(&bytes[..]), Some(Encoding::Web(encoding))).unwrap();
            let mut text = Vec::new();
            stream.read_to_end(&mut text).unwrap();
            prop_assert_eq!(&charset.encode(&text), &bytes);
            let strict = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
            prop_assert_eq!(str::from_utf8(&text).ok(), strict.as_deref());
        }
    }
}
