//! What a user gets from `cargo install`, and the help that comes with it.

use std::fs;

use crate::command_line::SHOW;
use crate::harness::{Folder, Run, guest, kept, repository};

/// A git install ignores `.cargo/config.toml`, so this is also the test of a dbt that is linked dynamically.
#[test]
fn the_packaged_crate_installs_from_a_git_url_and_runs_guests_anywhere() {
    let folder = Folder::new();
    let script = r#"
        cargo package --offline --allow-dirty --no-verify --manifest-path "$MANIFEST" --target-dir packed
        mkdir crate
        tar -xzf packed/package/dbt-*.crate -C crate --strip-components 1
        git -C crate init -q
        git -C crate add .
        git -C crate -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm Package
        cargo install --locked --debug --git "file://$PWD/crate" --root installed --target-dir "$BUILT" \
            --config profile.dev.opt-level=0 --config 'profile.dev.package."*".opt-level=0' \
            --config profile.dev.incremental=false dbt
        rm -r crate
        installed/bin/dbt "$SHOW" exec "$SHOW" word"#;
    let show = guest(SHOW);
    let run = folder
        .shell(script)
        .env("MANIFEST", repository("Cargo.toml"))
        .env("BUILT", kept("install"));
    run.env("SHOW", &show)
        .timeout(900)
        .finish()
        .succeeds()
        .prints(&format!("{}\nword\n", show.display()));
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
    let words = help.stdout.split(|c: char| c.is_whitespace() || "=,".contains(c));
    for name in words.filter(|word| word.starts_with("--") || word.starts_with("DBT_")) {
        assert!(page.contains(name), "the man page lacks {name}");
        assert!(manual.contains(name), "docs/usage.md lacks {name}");
    }
}
