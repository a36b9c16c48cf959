//! The release archive and the `.deb`, packed around the dbt that is under test.

use crate::binfmt::{unshared, with_private_registry};
use crate::harness::{Folder, dbt_binary, repository};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn packed(architecture: &str) -> Folder {
    let folder = Folder::new();
    let script = format!(
        r#"cp "$SOURCE/roms/hello" .; "$SOURCE/packaging/pack" {architecture} "$DBT" dbt ."#
    );
    folder
        .shell(&script)
        .env("SOURCE", repository(""))
        .env("DBT", dbt_binary())
        .finish()
        .succeeds();
    folder
}

#[test]
fn the_deb_runs_a_guest_in_an_empty_root_and_leaves_nothing_behind() {
    let folder = packed("amd64");
    let script = format!(
        r#"
        mkdir -p root/var/lib/dpkg/updates
        touch root/var/lib/dpkg/status
        cp hello root
        manage() {{ dpkg --root=root --log=log --path-include='*' --force-architecture "$@" >/dev/null; }}
        manage --install dbt_{VERSION}_amd64.deb
        test -z "$(dpkg --root=root --verify dbt)"
        chroot root /usr/bin/dbt --cache=off /hello deb
        (cd root/usr/share; ls man/man1/dbt-run.1.gz bash-completion/completions/dbt doc/dbt/docs/usage.md)
        cut -d: -f7- root/usr/lib/binfmt.d/zz-dbt.conf
        manage --remove dbt
        ls root"#
    );
    unshared(&folder, &script).finish().succeeds().prints(
        "Hello, deb, from AArch64!\n\
        bash-completion/completions/dbt\ndoc/dbt/docs/usage.md\nman/man1/dbt-run.1.gz\n\
        /usr/bin/dbt:POF\nhello\nvar\n",
    );

    let script = format!(
        "mount -t tmpfs none /usr/local
        tar -C /usr/local --strip-components=1 -xf dbt-{VERSION}-linux-amd64.tar.gz
        test -s /usr/local/share/zsh/site-functions/_dbt
        cat /usr/local/lib/binfmt.d/zz-dbt.conf >/proc/sys/fs/binfmt_misc/register
        ./hello archive"
    );
    if let Some(run) = with_private_registry(&folder, &script) {
        run.finish().succeeds().prints("Hello, archive, from AArch64!\n");
    }
}

#[test]
fn the_arm64_packages_register_nothing() {
    let script = "dpkg-deb --field *.deb Architecture; dpkg-deb --contents *.deb; tar -tf *.tar.gz";
    let outcome = packed("arm64").shell(script).finish().succeeds().stdout_has("usr/bin/dbt\n");
    assert!(
        outcome.stdout.starts_with("arm64\n") && !outcome.stdout.contains("binfmt.d"),
        "{outcome}"
    );
}
