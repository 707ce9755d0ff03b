//! Exports functions under the names that the extension's scripts give.

use pgrx::pg_sys::FunctionCallInfo;

/// PostgreSQL's call of an exported function.
pub struct Call(FunctionCallInfo);

impl Call {
    /// # Safety
    /// The call is running for as long as the result is used.
    pub unsafe fn new(raw: FunctionCallInfo) -> Self {
        Self(raw)
    }

    pub(super) fn raw(&self) -> FunctionCallInfo {
        self.0
    }
}

/// Exports `$function`, which takes a [`Call`] and returns a `Datum`, as the C function `$name`.
macro_rules! export_function {
    ($name:ident, $function:expr) => {
        #[allow(unsafe_code, reason = "PostgreSQL finds a function by its symbol")]
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", stringify!($name)))]
            extern "C" fn calling_convention() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C-unwind" fn entry(call: pgrx::pg_sys::FunctionCallInfo) -> pgrx::pg_sys::Datum {
                // SAFETY: PostgreSQL is making this call.
                let call = unsafe { $crate::pg::sql_function::Call::new(call) };
                $crate::pg::guard(|| $function(call))
            }
        };
    };
}

pub(crate) use export_function;
