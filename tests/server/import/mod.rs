//! `COPY … FROM` in batches gives heap's rows, errors and notices.

mod files;
mod statements;

use std::io::Write;

use ao_tests::{Session, SqlError, Twins};

/// The rows loaded, or the error with its context.
type Ending = Result<u64, (SqlError, String)>;

fn with_context(error: postgres::Error) -> (SqlError, String) {
    let context = error.as_db_error().and_then(|it| it.where_()).unwrap_or_default().to_owned();
    (error.into(), context)
}

/// Sends the data in messages of so many bytes.
fn send(session: &mut Session, sql: &str, data: &[u8], message_bytes: usize) -> Ending {
    let mut writer = session.client().copy_in(sql).map_err(with_context)?;
    // After an error, the server's report comes at the end.
    _ = data.chunks(message_bytes).try_for_each(|part| writer.write_all(part).and_then(|()| writer.flush()));
    writer.finish().map_err(with_context)
}

fn execute(session: &mut Session, sql: &str) -> Ending {
    session.client().execute(sql, &[]).map_err(with_context)
}

/// Loads into the table `t` of each twin, and compares the outcomes. Also returns how many rows came in batches.
#[track_caller]
fn compare(twins: &mut Twins, label: &str, load: impl Fn(&mut Session) -> Ending) -> (Ending, u64) {
    let mut batched = 0;
    let mut observe = |session: &mut Session| {
        session.run("SET client_min_messages = debug1");
        session.notices();
        let (ending, mut notices) = (load(session), session.notices());
        session.run("RESET client_min_messages");
        let count = |notice: &String| notice.strip_prefix("DEBUG: COPY read ")?.split(' ').next()?.parse::<u64>().ok();
        batched = notices.iter().filter_map(count).sum();
        notices.retain(|notice| !notice.starts_with("DEBUG"));
        (ending, notices)
    };
    let expected = observe(twins.heap());
    for session in twins.ao() {
        assert_eq!(observe(session), expected, "{label}");
    }
    twins.run("SELECT t::text FROM t");
    (expected.0, batched)
}
