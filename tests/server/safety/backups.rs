//! Physical backups, point-in-time recovery and PostgreSQL's own checksums.

use ao_tests::Run;
use fastrand::Rng;

use super::workload::{self, Chores, Workload, assert_equal};
use super::{first_seed, workload_server};

#[test]
fn a_backup_taken_under_load_recovers_to_any_later_point() {
    let server = workload_server(&["archive_mode = on", "archive_command = 'cp %p ../%f'", "shared_buffers = 3MB"]);
    let database = server.database();
    let mut session = database.session();
    workload::create_tables(&mut session);

    let mut copies = Vec::new();
    Workload::run(&database, first_seed(), Chores::VacuumAndDdl, |workload, _| {
        workload.wait_for(10);
        copies.extend([(); 3].map(|()| server.backup(&[])));
        workload.wait_for(10);
        session.run("SELECT pg_create_restore_point('busy')");
        workload.wait_for(5);
    });
    let at_rest = assert_equal(&mut session);
    session.run("SELECT pg_create_restore_point('at rest')");
    session.run(&workload::on_each("DELETE FROM $t"));
    let last = session.value("SELECT pg_walfile_name(pg_switch_wal())");
    session.wait_until(&format!("SELECT last_archived_wal >= '{last}' FROM pg_stat_archiver"));

    for (copy, target) in copies.iter().zip([None, Some("busy"), Some("at rest")]) {
        copy.tool("pg_verifybackup").arg(copy.data()).run();
        copy.configure(&["archive_mode = off"]);
        if let Some(target) = target {
            let restore = format!("restore_command = 'cp {}/%f %p'", server.directory().display());
            copy.configure(&[
                &restore,
                &format!("recovery_target_name = '{target}'"),
                "recovery_target_action = promote",
            ]);
            copy.tool("/usr/bin/touch").arg(copy.data().join("recovery.signal")).run();
        }
        copy.resume();
        let restored = database.on(copy);
        let mut session = restored.session();
        session.wait_until("SELECT NOT pg_is_in_recovery()");
        workload::finish_prepared(&mut session, &mut Rng::with_seed(first_seed()));
        let digest = assert_equal(&mut session);
        assert!(target != Some("at rest") || digest == at_rest);
        session.run("VACUUM t_row, t_column");
        assert_eq!(assert_equal(&mut session), digest);
    }
}

#[test]
fn pg_checksums_checks_and_enables() {
    let server = workload_server(&[]);
    let database = server.database();
    workload::create_tables(&mut database.session());
    let pg_checksums = |mode| server.tool("pg_checksums").args([mode, "--no-sync"]).arg(server.data()).run();
    for (seed, modes) in (first_seed()..).zip([["--check", "--disable"], ["--enable", "--check"]]) {
        Workload::run(&database, seed, Chores::Vacuum, |workload, _| workload.wait_for(10));
        let digest = assert_equal(&mut database.session());
        server.stop();
        modes.into_iter().for_each(|mode| drop(pg_checksums(mode)));
        server.resume();
        assert_eq!(assert_equal(&mut database.session()), digest);
    }
}
