//! All of a commit lands, and stays.

use boxlink_tests::Host;

use crate::download::cloned;
use crate::workspace::{project, project_with_submodule};

fn with_lfs(host: Host) -> Host {
    host.ok("git lfs install --skip-repo; cd p; git lfs track '*.bin'; echo old >old.bin; git add .; git commit -qm lfs");
    host
}

#[test]
fn lfs_files_land_with_every_commit_that_has_them() {
    for mode in ["clone", "mount"] {
        let host = with_lfs(project());
        host.ok(&format!("cd p; boxlink up b --workspace {mode}; X b sh -ec 'for n in 1 2; do seq ${{n}}00000 >big.bin; git add .; git commit -qm $n; done'"));
        host.ok("cd p; boxlink rm b; boxlink rm --removed b; rm -f big.bin; git merge -q boxlink-b/boxlink/b; seq 200000 | cmp - big.bin");
        host.ok("cd p; git checkout -q HEAD~; seq 100000 | cmp - big.bin; git lfs fsck");
    }
}

#[test]
fn an_lfs_file_that_is_too_large_or_false_does_not_land_and_keeps_its_box() {
    let host = with_lfs(project());
    let stored = "find p/.git/lfs/objects -type f | wc -l";
    host.ok("cd p; boxlink up b; boxlink config set git.land_limit 1; X b sh -c 'seq 400000 >big.bin; git add .; git commit -qm big'");
    host.fails("boxlink rm b", 125, "LFS files come to more than git.land_limit");
    host.ok("X b sh -c 'f=$(find .git/lfs/objects -size +1M); chmod u+w $f; sed -i 1s/1/2/ $f'; boxlink config set git.land_limit 9");
    host.fails("boxlink rm b", 125, "not what its pointer says");
    assert_eq!(host.ok(stored), "1");
    host.ok("X b sh -c 'sed -i 1s/2/1/ $(find .git/lfs/objects -size +1M)'; boxlink rm b");
    assert_eq!(host.ok(stored), "2");
}

#[test]
fn a_submodules_commits_land_at_any_depth_and_move_none_of_its_refs() {
    for mode in ["clone", "mount"] {
        let host = project_with_submodule();
        host.ok("git lfs install --skip-repo; git init -q inner; cd inner; git lfs track '*.bin'; git add .; git commit -qm inner
            cd ../p/deps/lib; git submodule -q add $PWD/../../../inner inner; git commit -qm nest; cd ../..; git commit -qam nest");
        let refs = "git -C p submodule -q foreach --recursive 'git rev-parse HEAD; git for-each-ref refs/heads refs/remotes refs/tags'";
        let before = host.ok(refs);
        host.ok(&format!("cd p; boxlink up b --workspace {mode}; X b sh -ec 'for n in 1 2; do for repo in deps/lib/inner deps/lib .; do
            echo $n >$repo/new.bin; git -C $repo add -A; git -C $repo commit -qm $n; done; git branch at-$n; done'; boxlink rm b; boxlink rm --removed b"));
        assert_eq!(host.ok(refs), before);
        host.ok("cd p; rm -f {.,deps/lib,deps/lib/inner}/new.bin; git submodule -q foreach --recursive git gc -q --prune=now");
        let update =
            "git submodule -q update --recursive --no-fetch; cat deps/lib/new.bin deps/lib/inner/new.bin";
        assert_eq!(
            host.ok(&format!("cd p; for n in 1 2; do git merge -q boxlink-b/at-$n; {update}; done | xargs")),
            "1 1 2 2"
        );
    }
}

#[test]
fn tags_land_beside_the_users_own_however_many_those_are() {
    let host = project();
    host.ok("cd p; git tag -am mine v1; seq 6000 | sed \"s|.*|create refs/tags/release-& $(git rev-parse HEAD)|\" | git update-ref --stdin; boxlink up b");
    let mine = host.ok("git -C p for-each-ref refs/tags | cksum");
    host.ok("X b sh -c 'git switch -qd; git commit -q --allow-empty -m tagged; git tag -fam theirs v1; git tag v2; git tag gone; git switch -q -'");
    let landed = "git -C p for-each-ref --format='%(refname:short):%(subject)' refs/boxlink-b | xargs";
    host.until(&format!(
        "[ \"$({landed})\" = 'boxlink-b/tags/gone:tagged boxlink-b/tags/v1:theirs boxlink-b/tags/v2:tagged' ]"
    ));
    host.fails("X b git tag -d gone; boxlink rm b", 0, "boxlink-b/tags/v1");
    assert_eq!(host.ok(landed), "boxlink-b/tags/v1:theirs boxlink-b/tags/v2:tagged");
    assert_eq!(host.ok("git -C p for-each-ref refs/tags | cksum"), mine);
}

#[test]
fn what_has_landed_stays_reachable_after_the_box_drops_it_and_goes() {
    let host = cloned();
    let commit = |script: &str| {
        host.ok(&format!("X b sh -c '{script}; git rev-parse HEAD'; git -C p fetch -q boxlink-b"))
    };
    let dropped = [
        commit("git commit -q --allow-empty -m reset"),
        commit("git reset -q --hard HEAD~; git switch -qc side; git commit -q --allow-empty -m deleted"),
        commit("git switch -q -; git branch -qD side; git commit -q --allow-empty -m amended"),
    ];
    commit("git commit -q --amend --allow-empty -m last");
    host.ok("boxlink rm -f b; git -C p gc -q --prune=now");
    assert_eq!(host.ok("git -C p reflog --format=%H boxlink.dropped | tac"), dropped.join("\n"));
    assert_eq!(
        host.ok("git -C p reflog --format=%gs boxlink.dropped | sed -n 2p | grep -c boxlink-b/side"),
        "1"
    );
}

#[test]
fn an_lfs_file_can_be_checked_out_again_in_a_box_with_no_server() {
    let host = with_lfs(project());
    assert_eq!(
        host.ok("cd p; boxlink up b; X b sh -c 'echo more >>old.bin; git checkout -q old.bin; cat old.bin'"),
        "old"
    );
}
