//! What kernels need to know of PostgreSQL: encodings, collations, time zones and arrays.

use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Ordering;
use std::ffi::{CStr, CString};
use std::rc::Rc;

use ao_vector::functions::{Case, CaseRules, Encoding, Environment, Period, Styles, ZoneRules};
use ao_vector::{Letters, Scalar, Vector, VectorBuilder, accumulate};
use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

use crate::pg::check_for_interrupts;
use crate::pg::datum::ValueType;
use crate::pg::function::{Function, Scratch};
use crate::pg::sys;
use crate::pg::syscache::cached;

/// About as many comparisons as it takes to learn a collation's [`Letters`].
const COMPARISONS_BEFORE_LEARNING: u32 = 5000;

/// The collation of a call, which may be none. What it hands out lasts as long as the current memory context.
#[derive(Clone, Copy)]
pub struct Collation(pub Oid);

impl Collation {
    fn compare(self, left: &[u8], right: &[u8]) -> Ordering {
        let (left_len, right_len) = (left.len() as i32, right.len() as i32);
        // SAFETY: it reads that many bytes of each string, and no value is longer than 1 GB.
        unsafe { pg_sys::varstr_cmp(left.as_ptr().cast(), left_len, right.as_ptr().cast(), right_len, self.0) }.cmp(&0)
    }

    /// The name of its locale, unless it has rules of its own.
    fn locale(self) -> Option<String> {
        use pg_sys::SysCacheIdentifier::{COLLOID, DATABASEOID};
        // Majors differ in their columns. ICU's locale comes first, since a database has the C library's too.
        let (cache, catalog, key, rules, names) = match self.0 {
            pg_sys::DEFAULT_COLLATION_OID => {
                // SAFETY: it only reads a variable that is set when the process starts.
                let database = unsafe { pg_sys::MyDatabaseId };
                (
                    DATABASEOID,
                    pg_sys::DatabaseRelationId,
                    database,
                    c"daticurules",
                    [c"datlocale", c"daticulocale", c"datcollate"],
                )
            }
            own => (
                COLLOID,
                pg_sys::CollationRelationId,
                own,
                c"collicurules",
                [c"colllocale", c"colliculocale", c"collcollate"],
            ),
        };
        // SAFETY: a catalog lookup, and each of these columns is text.
        let text = |name: &CStr| unsafe {
            let column = Some(pg_sys::get_attnum(catalog, name.as_ptr())).filter(|&column| column > 0)?;
            cached(cache, key, column, |text| {
                CStr::from_ptr(pg_sys::text_to_cstring(text.cast_mut_ptr())).to_string_lossy().into_owned()
            })
        };
        names.into_iter().find_map(text).filter(|_| text(rules).is_none())
    }

    fn letters(self) -> Option<Letters> {
        let suits = self.encoding() == Encoding::Utf8 && Letters::suit(&self.locale()?);
        suits.then(|| Letters::new(Rc::new(move |left, right| self.compare(left, right))))
    }

    /// Whether its order, and whether its character classes, are those of the C locale.
    fn is_c(self) -> (bool, bool) {
        // SAFETY: catalog lookups of a collation that exists.
        unsafe {
            match self.0 {
                Oid::INVALID => (false, false),
                #[cfg(not(from_pg18))]
                collation => pg_guard_ffi_boundary(|| (sys::lc_collate_is_c(collation), sys::lc_ctype_is_c(collation))),
                #[cfg(from_pg18)]
                collation => {
                    let locale = &*pg_guard_ffi_boundary(|| sys::pg_newlocale_from_collation(collation));
                    (locale.collate_is_c, locale.ctype_is_c)
                }
            }
        }
    }
}

impl Environment for Collation {
    fn major(&self) -> u32 {
        pg_sys::PG_MAJORVERSION_NUM
    }

    fn encoding(&self) -> Encoding {
        // SAFETY: both only read the database's setting.
        match unsafe { (pg_sys::GetDatabaseEncoding(), pg_sys::pg_database_encoding_max_length()) } {
            (_, 1) => Encoding::SingleByte,
            (encoding, _) if encoding == pg_sys::pg_enc::PG_UTF8 as i32 => Encoding::Utf8,
            _ => Encoding::Other,
        }
    }

    fn equates_bytewise(&self) -> bool {
        // SAFETY: a catalog lookup. With no collation, PostgreSQL's own function raises the error.
        self.0 != Oid::INVALID && unsafe { pg_sys::get_collation_isdeterministic(self.0) }
    }

    fn orders_bytewise(&self) -> bool {
        self.is_c().0
    }

    fn collation(&self) -> accumulate::Collation {
        let (collation, count, letters) = (*self, Cell::new(0), OnceCell::new());
        Rc::new(move |left, right| {
            if count.get() < COMPARISONS_BEFORE_LEARNING {
                count.set(count.get() + 1);
            } else if let Some(letters) = letters.get_or_init(|| collation.letters())
                && let Some(ordering) = letters.compare(left, right)
            {
                return ordering;
            }
            collation.compare(left, right)
        })
    }

    fn case_rules(&self) -> CaseRules {
        if self.is_c().1 {
            return CaseRules::Ascii;
        }
        let [lower, upper] =
            [pg_sys::F_LOWER_TEXT, pg_sys::F_UPPER_TEXT].map(|oid| Function::new(oid.into(), 1, self.0));
        let scratch = RefCell::new(Scratch::new());
        CaseRules::Locale(Rc::new(move |case, text, out| {
            check_for_interrupts();
            scratch.borrow_mut().run(|arena| {
                let function = if matches!(case, Case::Lower) { lower } else { upper };
                // SAFETY: both functions take and return text.
                unsafe {
                    let result = function.call([ValueType::Varlena.datum(Scalar::Bytes(text), arena)]);
                    out.extend_from_slice(pgrx::varlena::varlena_to_byte_slice(result.value.cast_mut_ptr()));
                }
            });
        }))
    }

    fn styles(&self) -> fn() -> Styles {
        // SAFETY: it only reads two settings.
        || unsafe {
            Styles {
                has_iso_dates: pg_sys::DateStyle == pg_sys::USE_ISO_DATES as i32,
                has_shortest_floats: pg_sys::extra_float_digits > 0,
            }
        }
    }

    fn zone_rules(&self) -> Rc<dyn ZoneRules> {
        Rc::new(TimeZone(None))
    }
}

/// Changes when the session's time zone does.
pub fn session_zone() -> usize {
    TimeZone(None).identity()
}

/// A zone, or whichever the session has. PostgreSQL never frees one.
struct TimeZone(Option<*const pg_sys::pg_tz>);

impl TimeZone {
    fn raw(&self) -> *const pg_sys::pg_tz {
        // SAFETY: it only reads the setting.
        self.0.unwrap_or(unsafe { pg_sys::session_timezone })
    }
}

impl ZoneRules for TimeZone {
    fn identity(&self) -> usize {
        self.raw().addr()
    }

    fn period(&self, time: i64) -> Option<Period> {
        let (mut offset, mut next_offset, mut is_dst, mut next_is_dst, mut end) = (0, 0, 0, 0, 0);
        // SAFETY: it fills five variables.
        let mut look = |time: i64| unsafe {
            pg_sys::pg_next_dst_boundary(
                &time,
                &mut offset,
                &mut is_dst,
                &mut end,
                &mut next_offset,
                &mut next_is_dst,
                self.raw(),
            )
        };
        // At the very last change in its table it sees no further one, though a second later it goes on by the rule.
        let found = match look(time) {
            0 => look(time + 1),
            found => found,
        };
        (found >= 0).then_some(Period { offset, end: (found > 0).then_some(end) })
    }

    fn named(&self, name: &[u8]) -> Option<Rc<dyn ZoneRules>> {
        // PostgreSQL tries abbreviations first, and none has a slash.
        let name = CString::new(name).ok().filter(|_| name.contains(&b'/') || name.eq_ignore_ascii_case(b"utc"))?;
        // SAFETY: it returns null for a name that it does not know.
        let zone = unsafe { pg_sys::pg_tzset(name.as_ptr()) };
        (!zone.is_null()).then(|| Rc::new(Self(Some(zone))) as _)
    }
}

/// Takes arrays apart. It lasts as long as the current memory context.
pub struct ArrayReader(Scratch);

impl ArrayReader {
    pub fn new() -> Self {
        Self(Scratch::new())
    }

    /// `array` is a value of an array type.
    pub fn elements(&mut self, array: &[u8]) -> Vector {
        self.0.run(|arena| {
            let array = ValueType::Varlena.datum(Scalar::Bytes(array), arena).value.cast_mut_ptr::<pg_sys::ArrayType>();
            let (mut len, mut by_value, mut alignment) = (0, false, 0);
            let (mut values, mut nulls, mut count) = (std::ptr::null_mut(), std::ptr::null_mut(), 0);
            // SAFETY: the array names the type of its elements, and `count` of them are returned.
            unsafe {
                let element = (*array).elemtype;
                pg_sys::get_typlenbyvalalign(element, &mut len, &mut by_value, &mut alignment);
                pg_sys::deconstruct_array(
                    array,
                    element,
                    len.into(),
                    by_value,
                    alignment,
                    &mut values,
                    &mut nulls,
                    &mut count,
                );
                let value_type = ValueType::new(element, len, by_value);
                let mut elements = VectorBuilder::new(value_type.kind());
                for index in 0..count as usize {
                    value_type.push(values.add(index).read(), nulls.add(index).read(), &mut elements);
                }
                elements.finish()
            }
        })
    }
}
