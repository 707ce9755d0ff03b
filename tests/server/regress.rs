//! Runs the files in `pg_regress/`, each in a database of its own, once for each access method.
//!
//! A file whose first line is a comment such as `-- methods: ao_row ao_column` runs under those alone.
//! `ONLY` selects files by a part of their name, and `ACCEPT=1` makes the first method's output the expected one.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ao_tests::{Database, METHODS, Run, number_from_env, project_root, release_directory};

#[test]
fn sql() {
    run_suite("sql", "regress/pg_regress");
}

#[test]
fn isolation() {
    run_suite("specs", "isolation/pg_isolation_regress");
}

fn run_suite(folder: &str, driver: &str) {
    let only = env::var("ONLY").unwrap_or_default();
    let entries = fs::read_dir(project_root().join("pg_regress").join(folder)).unwrap();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let mut failures = Vec::new();
    for file in &files {
        let name = file.file_stem().unwrap().to_str().unwrap();
        if !name.contains(&only) {
            continue;
        }
        for (position, method) in methods_of(file).iter().enumerate() {
            let accept = position == 0 && number_from_env("ACCEPT", 0) == 1;
            if let Err(differences) = run_file(driver, name, method, accept) {
                println!("{name} on {method}:\n{differences}");
                failures.push(format!("{name} on {method}"));
            }
        }
    }
    assert!(failures.is_empty(), "unexpected output from {failures:?}");
}

fn methods_of(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    match text.lines().next().and_then(|line| line.split_once(" methods: ")) {
        Some(("--" | "#", methods)) => methods.split_whitespace().map(String::from).collect(),
        _ => METHODS.map(String::from).into(),
    }
}

fn run_file(driver: &str, name: &str, method: &str, accept: bool) -> Result<(), String> {
    let inputs = project_root().join("pg_regress");
    let outputs = release_directory().with_file_name("pg_regress").join(method).join(name);
    let expected = inputs.join(format!("expected/{name}.out"));
    fs::create_dir_all(&outputs).unwrap();
    if accept {
        fs::write(&expected, "").unwrap();
    }

    let database = Database::create_using(method);
    let installation = database.server().installation();
    let mut command = database.client(installation.libraries().join("pgxs/src/test").join(driver));
    command.args(["--use-existing", "--dbname", database.name(), "--bindir"]).arg(installation.binaries());
    command.arg("--inputdir").arg(&inputs).arg("--outputdir").arg(&outputs).arg(name).current_dir(&inputs);
    let output = command.try_run(b"");

    if accept {
        fs::copy(outputs.join(format!("results/{name}.out")), expected).unwrap();
    } else if !output.status.success() {
        let differences = fs::read(outputs.join("regression.diffs")).unwrap_or_default();
        return Err(String::from_utf8_lossy(&[differences, output.stderr].concat()).into_owned());
    }
    Ok(())
}
