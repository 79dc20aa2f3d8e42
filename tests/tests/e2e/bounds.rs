//! What the host stores stays bounded.

use boxlink_tests::Host;

#[test]
fn the_log_drops_its_oldest_file_and_is_read_and_followed_across_the_rest() {
    let host = Host::default();
    host.ok("boxlink config set trash.limit 100");
    let _follower = host.start("exec boxlink log -f >followed");
    for limit in 101..=105 {
        host.until(&format!("grep -q 'trash.limit = {}' followed", limit - 1));
        host.ok(&format!(
            "truncate -s 64M ../boxlink/state/log.jsonl; boxlink config set trash.limit {limit}"
        ));
    }
    host.until("grep -q 105 followed");
    let limits = |source: &str| host.ok(&format!("{source} | grep -o 'limit = .*' | cut -c9- | xargs"));
    assert_eq!(limits("cat followed"), "100 101 102 103 104 105");
    assert_eq!(limits("boxlink log"), "102 103 104 105");
}

#[test]
fn packs_do_not_pile_up_and_the_mirror_drops_what_was_rewritten() {
    let host = Host::default();
    host.ok("git config --global user.name T; git config --global user.email t@example.test
        git init -qb main p; cd p; git commit -q --allow-empty -m first; boxlink up b
        X b sh -ec 'head -c 5000000 /dev/urandom >big; git add big; git commit -qm big; boxlink-ctl land; git reset -q --hard HEAD~'
        git branch -qD boxlink/b; X b sh -ec 'for n in $(seq 60); do echo $n >$n; git add .; git commit -qm $n; boxlink-ctl land; done'");
    let mirror = "../boxlink/state/boxes/b/mirror.git";
    host.until(&format!("[ $(ls p/.git/objects/pack/*.pack | wc -l) -le 24 -a $(ls {mirror}/objects/pack/*.pack | wc -l) -le 24 ]"));
    host.ok(&format!("[ $(du -sm {mirror} | cut -f1) -ge 5 ]; touch -d '2 days ago' {mirror}/pruned; X b git commit -q --allow-empty -m last"));
    host.until(&format!("[ $(du -sm {mirror} | cut -f1) -le 1 ]"));
    host.ok(&format!(
        "X b git commit -q --allow-empty -m more; X b boxlink-ctl land; git -C p fsck; git -C {mirror} fsck"
    ));
    assert_eq!(
        host.ok("git -C p rev-list --count boxlink/b; git -C p log -g --format=%s refs/boxlink.dropped"),
        "63\nbig"
    );
}
