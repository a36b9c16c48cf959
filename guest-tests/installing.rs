//! What a user gets from `cargo install`, and the help that comes with it.

use std::fs;
use std::path::Path;

use goblin::elf::Elf;

use crate::command_line::SHOW;
use crate::harness::{Folder, Run, guest, repository};

/// The manual's command, on a repository of all this project's files. To make it quick, it reuses
/// the dependencies that were built for the tests, and does not optimize dbt itself. A git install
/// is linked dynamically, since it ignores `.cargo/config.toml`, and the wrapper keeps it so.
#[test]
fn it_installs_from_a_git_url_and_runs_guests_anywhere() {
    let script = r#"
        git init -q clone
        git -C "$SOURCE" --git-dir="$PWD/clone/.git" --work-tree=. add .
        git -C clone -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false \
            commit -qm Snapshot
        printf '#!/bin/bash\nexec "${@/+crt-static/-crt-static}"\n' >dynamic
        chmod +x dynamic
        export RUSTC_WORKSPACE_WRAPPER="$PWD/dynamic" CARGO_INSTALL_ROOT="$PWD/installed"
        cargo install --locked --git "file://$PWD/clone" --target-dir built --profile "$PROFILE" \
            --config "$SOURCE/.cargo/config.toml" --config profile.$PROFILE.package.dbt.opt-level=0
        installed/bin/dbt "$SHOW" exec "$SHOW" word"#;
    let tested = Path::new(env!("CARGO_BIN_EXE_dbt")).parent().unwrap();
    let profile =
        if tested.ends_with("debug") { "dev".as_ref() } else { tested.file_name().unwrap() };
    let (folder, show) = (Folder::new(), guest(SHOW));
    let run = folder.shell(script).env("SOURCE", repository(""));
    let run = run
        .env("PROFILE", profile)
        .env("CARGO_BUILD_BUILD_DIR", tested.ancestors().nth(2).unwrap());
    let outcome = run.env("SHOW", &show).timeout(1200).finish().succeeds();
    outcome.prints(&format!("{}\nword\n", show.display()));
    let installed = fs::read(folder.join("installed/bin/dbt")).unwrap();
    assert!(Elf::parse(&installed).unwrap().interpreter.is_some());
}

#[test]
fn help_has_examples_and_the_version_is_the_crates() {
    for words in
        [&["--help"][..], &["run", "--help"], &["binfmt", "--help"], &["help", "completions"]]
    {
        Run::subcommand(words).finish().succeeds().stdout_has("Usage: dbt").stdout_has("Example");
    }
    Run::subcommand(["--version"]).finish().succeeds().prints(concat!(
        "dbt ",
        env!("CARGO_PKG_VERSION"),
        "\n"
    ));
}

#[test]
fn bash_completes_subcommands_and_options() {
    let script = r#"
        source <(dbt completions bash)
        complete_last() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _dbt dbt "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"; }
        complete_last dbt binf
        complete_last dbt run --sysr"#;
    Folder::new().shell("bash").stdin(script).finish().succeeds().prints("binfmt\n--sysroot\n");
}

#[test]
fn the_manual_and_the_man_page_name_every_option_and_variable() {
    let folder = Folder::new();
    folder.shell("dbt man pages").finish().succeeds();
    let page = fs::read_to_string(folder.join("pages/dbt-run.1")).unwrap().replace("\\-", "-");
    let manual = fs::read_to_string(repository("docs/usage.md")).unwrap();
    let help = Run::subcommand(["run", "--help"]).finish().succeeds().stdout_has("DBT_SYSROOT");
    let words = help.stdout.split(|c: char| c.is_whitespace() || "=,[".contains(c));
    for name in words.filter(|word| word.starts_with("--") || word.starts_with("DBT_")) {
        assert!(page.contains(name), "the man page lacks {name}");
        assert!(manual.contains(name), "docs/usage.md lacks {name}");
    }
}
