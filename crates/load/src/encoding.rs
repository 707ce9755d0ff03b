//! Character encodings and their names.

use std::str::FromStr;

use yore::CodePage;
use yore::code_pages::{CP437, CP737, CP850, CP852, CP855, CP860, CP861, CP862, CP863, CP865};

/// The code pages of DOS that the web's standard lacks, and in which every byte is a character.
const DOS_PAGES: [(&str, &(dyn CodePage + Sync)); 10] = [
    ("cp437", &CP437),
    ("cp737", &CP737),
    ("cp850", &CP850),
    ("cp852", &CP852),
    ("cp855", &CP855),
    ("cp860", &CP860),
    ("cp861", &CP861),
    ("cp862", &CP862),
    ("cp863", &CP863),
    ("cp865", &CP865),
];

#[derive(Clone, Copy)]
pub enum Encoding {
    Web(&'static encoding_rs::Encoding),
    Dos(&'static str, &'static (dyn CodePage + Sync)),
}

impl Encoding {
    pub const UTF_8: Self = Self::Web(encoding_rs::UTF_8);

    pub fn name(self) -> &'static str {
        match self {
            Self::Web(encoding) => encoding.name(),
            Self::Dos(name, _) => name,
        }
    }

    pub fn is_utf8(self) -> bool {
        matches!(self, Self::Web(encoding) if encoding == encoding_rs::UTF_8)
    }

    /// By the number that DOS and Windows give it.
    pub fn of_code_page(number: u32) -> Option<Self> {
        let label = match number {
            932 => "shift_jis".to_owned(),
            936 => "gbk".to_owned(),
            949 => "euc-kr".to_owned(),
            950 => "big5".to_owned(),
            874 => "windows-874".to_owned(),
            65001 => "utf-8".to_owned(),
            28591..=28605 => format!("iso-8859-{}", number - 28590),
            // A shapefile's `.cpg` file has ISO 8859-1 as 88591.
            88591..=88599 | 885910..=885916 => format!("iso-8859-{}", &number.to_string()[4..]),
            _ => format!("cp{number}"),
        };
        let dos = DOS_PAGES.into_iter().find(|(name, _)| *name == label);
        dos.map(|(name, page)| Self::Dos(name, page)).or_else(|| Self::of_label(&label))
    }

    fn of_label(label: &str) -> Option<Self> {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(Self::Web)
    }
}

/// Takes the names that the web uses, PostgreSQL's names for the same encodings, and the numbers of code pages.
impl FromStr for Encoding {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let name = name.trim().to_ascii_lowercase();
        let mut prefixes = ["windows", "win", "cp", "ibm", "dos", "oem", "ansi", ""].into_iter();
        let page = prefixes.find_map(|prefix| name.strip_prefix(prefix)?.trim_matches([' ', '-']).parse().ok());
        let label = match name.as_str() {
            "latin9" => "l9".to_owned(),
            "koi8r" | "koi8u" => name.replace("koi8", "koi8-"),
            _ if name.starts_with("8859") => format!("iso-{name}"),
            _ => name.replace("utf16", "utf-16"),
        };
        page.and_then(Self::of_code_page)
            .or_else(|| Self::of_label(&label))
            .or_else(|| Self::of_label(&label.replace(['_', ' '], "-")))
            .ok_or("unknown encoding")
    }
}
