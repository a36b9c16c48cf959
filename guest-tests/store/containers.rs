//! The store under binfmt: no trace in the root, and the prepared layer.

use super::{Store, WORK, images_loaded, note_untested, subject, translated};
use crate::harness::{End, Outcome, dbt_runner};

/// A root with Docker's mounts. `inside` runs a command there, with no setting but `--stats`.
const CONTAINER: &str = r#"mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    mkdir -p root/dev root/proc root/root; cp "$PROGRAM" root/app
    mount --rbind /proc root/proc
    mount -t tmpfs -o size=64m,mode=755 none root/dev
    mkdir root/dev/shm; mount -t tmpfs -o size=64m,noexec none root/dev/shm
    inside() { env -i HOME=/root DBT_STATS=1 "$(command -v chroot)" root "$@"; }
    layer() { find root -xdev -mindepth 1 | sort | xargs; }
"#;
const PRISTINE: &str = "root/app root/dev root/proc root/root\n";

/// `None` where dbt cannot be registered in private, which takes Linux 6.7 and an x86-64 dbt.
fn in_container(script: &str) -> Option<Outcome> {
    let store = Store::new();
    let probe = store.confined("mount -t binfmt_misc none /proc/sys/fs/binfmt_misc").finish();
    if probe.end != End::Exit(0) || !dbt_runner().is_empty() || cfg!(target_arch = "aarch64") {
        note_untested("containers, for want of a private binfmt_misc");
        return None;
    }
    let run = store.confined(&format!("{CONTAINER}{script}"));
    Some(run.env("PROGRAM", subject().finish()).finish().succeeds())
}

#[test]
fn the_processes_of_a_container_share_code_and_leave_no_trace() {
    for dev in ["exec", "noexec"] {
        let script = format!(
            "mount -o remount,{dev} root/dev; dbt binfmt install >/dev/null
            inside /app 2>/dev/null; inside /app 2>/dev/null; inside /app; layer"
        );
        let Some(outcome) = in_container(&script) else { return };
        assert_eq!(translated(&outcome.prints(&(WORK.repeat(3) + PRISTINE))), 0);
    }
}

#[test]
fn a_root_with_no_tmpfs_gets_no_store_unless_it_has_one() {
    let script = "dbt binfmt install >/dev/null; umount -R root/dev; mkdir root/dev/shm
        inside /app 2>/dev/null; rmdir root/dev/shm; layer
        mkdir -p root/root/.cache/dbt; inside /app 2>/dev/null
        ls root/root/.cache/dbt | grep -c prof";
    if let Some(outcome) = in_container(script) {
        outcome.prints(&format!("{WORK}{PRISTINE}{WORK}1\n"));
    }
}

#[test]
fn a_prepared_layer_makes_the_first_run_warm_and_cannot_be_changed() {
    let script = r#"dbt "$PROGRAM"; dbt cache prepare -o prepared root/app >/dev/null
        ./prepared cache status | grep -o 'binfmt: 1 images'
        dbt binfmt install --layer prepared $SETTING >/dev/null
        install -m 644 prepared inert
        dbt binfmt install --layer inert 2>&1 | grep -q 'inert: it cannot be executed'
        inside /app; layer
        test -n "$SETTING" || ! (: >>prepared) 2>/dev/null"#;
    for setting in ["", "--set=DBT_HOT_THRESHOLD=999"] {
        let Some(outcome) = in_container(&format!("SETTING={setting}\n{script}")) else { return };
        let outcome = outcome.prints(&format!("{WORK}binfmt: 1 images\n{WORK}{PRISTINE}"));
        assert!(images_loaded(&outcome) == 1 && translated(&outcome) < 30, "{outcome}");
    }
}
