//! Containers, with real podman.

use boxlink_tests::{Host, Podman};

#[test]
fn an_image_keeps_its_user_variables_and_folder_and_gets_the_guest_as_pid_1_and_no_network() {
    let host = Host::default();
    let _podman = Podman::with_image(
        &host,
        &[],
        &["USER dev", "ENV FROM_IMAGE=yes", "WORKDIR /home/dev", "ENTRYPOINT [\"false\"]"],
    );
    host.ok("mkdir shared; echo seen >shared/file; https_proxy=http://secret@127.0.0.1:1 boxlink up b --workspace none --image small --mount shared");
    let seen = host.ok("X b sh -c 'echo $(id -u) $FROM_IMAGE $PWD $(cat /proc/1/comm) $(ls /sys/class/net) ${https_proxy%:*}'; X b cat $PWD/shared/file");
    assert_eq!(seen, "1000 yes /home/dev boxlink-guest lo http://127.0.0.1\nseen");

    host.ok("X b touch kept; boxlink down b; [ -z $(podman ps -q) ]; boxlink daemon stop");
    host.until("boxlink ls | grep 'b  *stopped .* image:small'");
    host.fails("X b test -e kept; boxlink up b --image other", 2, "--image");
    assert_eq!(host.ok("boxlink rm -f b; boxlink run --image small -- echo once; podman ps -aq"), "once");
    host.fails("boxlink up c --image localhost/Not-Valid", 125, "podman: ");
    assert_eq!(host.ok("boxlink ls --json"), "[]");
}

#[test]
fn a_container_with_no_shell_gets_a_guest_which_rm_stops() {
    let host = Host::default();
    let _podman = Podman::with_image(&host, &[], &[]);
    host.ok("mkdir bare; cp ../root-*/bin/busybox bare/sleep; tar cC bare . | podman import -q - bare; podman run -d --name bare bare /sleep 1000");
    host.ok("boxlink connect b podman:bare; X b /sleep 0; echo in >file; boxlink cp file b:/; boxlink cp b:/file back; cmp file back");
    host.fails("X b sh", 127, "");
    host.ok("boxlink rm b");
    host.until("! podman top bare state args | grep -v ^Z | grep serve");
    host.fails("boxlink connect c podman:missing", 125, "no container named missing");
    host.fails("podman stop -t 0 bare; boxlink connect c podman:bare", 125, "not running");
}

#[test]
fn a_read_only_container_gets_its_guest_through_the_shell() {
    let host = Host::default();
    let _podman = Podman::with_image(&host, &[], &[]);
    assert_eq!(host.ok("podman run -d --read-only --name fixed small sleep 1000 >/dev/null; boxlink connect b podman:fixed; X b echo hi"), "hi");
}

#[test]
fn a_pod_can_get_the_guest_from_an_init_container() {
    let host = Host::default();
    let _podman = Podman::with_image(&host, &["boxlink-guest"], &[]);
    host.ok(
        "mkdir bare volume; cp ../root-*/bin/busybox bare/sleep; tar cC bare . | podman import -q - bare",
    );
    host.ok("podman run --rm -v $PWD/volume:/.boxlink small cp /usr/local/bin/boxlink-guest /.boxlink/");
    host.ok("podman run -d --name pod -v $PWD/volume:/.boxlink:ro bare /sleep 1000; boxlink connect b 'cmd:podman exec -i --detach-keys= pod'; X b /sleep 0");
}

#[test]
fn a_command_that_does_not_lead_to_a_box_says_why() {
    let host = Host::default();
    host.fails("boxlink connect b cmd:no-such-program", 125, "no-such-program: not found");
    host.fails("boxlink connect b 'cmd:echo not logged in >&2; false'", 125, "not logged in");
    host.fails("boxlink connect b cmd:true", 125, "does it pass stdin on");
}

#[test]
fn a_container_can_share_the_working_tree() {
    let host = crate::workspace::project();
    let _podman = Podman::with_image(&host, &["git"], &[]);
    host.ok("cd p; boxlink up b --image small --workspace mount; X b sh -c 'echo box >a; git commit -qam box'; boxlink git land");
    assert_eq!(
        host.ok("cd p; cat a; git log -1 --format=%s boxlink/b; git status --porcelain"),
        "box\nbox\n M a"
    );
}
