//! A call reaches the box that was meant, or none.

use boxlink::{BoxOptions, ErrorKind, Workspace};
use boxlink_tests::Host;

use crate::workspace::project;

#[test]
fn a_box_goes_by_its_whole_name_and_a_near_miss_is_only_suggested() {
    let host = Host::default();
    host.ok("mkdir one two; (cd one; boxlink up job-10); (cd two; boxlink up bench)");
    for call in [
        "exec job-1 true",
        "config set --box job-1 github.access push",
        "cp job-1:x .",
        "down job-1",
        "rm job-1",
        "download job-1",
        "forward job-1 0:1",
        "log job-1",
        "shell JOB-10",
    ] {
        host.fails(&format!("boxlink {call}"), 125, "did you mean job-10?");
    }
    assert_eq!(host.ok("boxlink rm -f job-1; boxlink config get --box job-10 github.access"), "off");
    assert_eq!(host.ok("cd two; echo hostname | boxlink shell"), "bench");
    host.fails("boxlink shell", 125, "no box for");
    for name in ["../x", "a.b", "''", "'a b'", "$(printf x%.0s $(seq 49))"] {
        host.fails(&format!("boxlink up {name}"), 2, "cannot name a box");
    }
}

#[test]
fn a_box_is_not_taken_over_from_another_project() {
    let host = project();
    host.ok("git clone -q origin.git q; git -C p worktree add -q ../linked; cd p; boxlink up dev; cd dir; boxlink up dev");
    let own = format!("belongs to the project {}", host.path("p").display());
    for call in [
        "cd q; boxlink up dev --github push",
        "cd linked; boxlink up dev",
        "cd q; boxlink run --agent claude --name dev",
    ] {
        host.fails(call, 125, &own);
    }
    assert_eq!(host.ok("boxlink config get --box dev github.access"), "off");
    host.fails("cd q; boxlink download dev -n", 0, "its own project");
    host.ok("git init -q ~; cd ~; boxlink up dev --allow example.test");
}

#[test]
fn a_handle_never_stands_for_a_later_box_of_its_name() {
    let host = Host::default();
    let (client, options) =
        (host.client(), BoxOptions { workspace: Some(Workspace::None), ..BoxOptions::default() });
    let (made, found) = (client.up(&"b".parse().unwrap(), &options).unwrap(), client.sandbox("b"));
    let clone = found.clone();
    assert!(found.command("true").status().unwrap().success());
    host.ok("boxlink rm -f b; boxlink up b");
    for handle in [made, found, clone] {
        assert_eq!(handle.command("true").status().unwrap_err().kind(), ErrorKind::NoSuchBox);
        assert_eq!(
            client.set(Some(&handle), "github.access", &["push"]).unwrap_err().kind(),
            ErrorKind::NoSuchBox
        );
        assert_eq!(handle.remove(true).unwrap_err().kind(), ErrorKind::NoSuchBox);
    }
    assert!(client.sandbox("b").info().is_ok());
}

#[test]
fn a_box_outlasts_a_new_agent_of_its_name() {
    let host = Host::default();
    host.ok("boxlink up aider; printf '[agents.aider]\\nfolder = \".aider\"\\n' >>../boxlink/config.toml; boxlink daemon stop");
    host.ok(
        "boxlink up aider; X aider touch kept; boxlink rm aider; boxlink restore aider; X aider test -e kept",
    );
}
