//! Much mixed work on many boxes leaves the daemon and the guests as they were.

use boxlink::{Direction, EnvFiles, Sandbox, Subject};
use boxlink_tests::{Host, MIB, eventually, process_figure};

use crate::workspace::project;

const BOXES: usize = 50;
const ROUNDS: usize = 12;

fn work(host: &Host, sandbox: &Sandbox, round: usize) {
    let run = |script| assert!(sandbox.command("sh").args(["-c", script]).output().unwrap().exit.success());
    run("head -c 300000 /dev/zero; boxlink-ctl status; ! ssh-add -l");
    assert!(sandbox.command("missing").output().is_err());
    drop(sandbox.command("sleep").arg("99").spawn().unwrap());
    assert!(sandbox.copy().upload([host.path("p/dir")], "/tmp").unwrap().is_complete());
    assert!(sandbox.copy().download(["/tmp/dir"], host.path("back")).unwrap().is_complete());
    if round.is_multiple_of(6) {
        run("echo >>a; git commit -qam more");
        let plan = sandbox.plan(Subject::Project {
            direction: Direction::Download,
            paths: Vec::new(),
            env: EnvFiles::Without,
        });
        drop(plan.unwrap());
    }
}

#[test]
fn fifty_boxes_at_work_grow_neither_memory_nor_descriptors() {
    let host = project();
    host.ok(&format!("mkdir back; cd p; for n in $(seq {BOXES}); do boxlink up b$n; done"));
    let client = host.client();
    let boxes: Vec<_> = (1..=BOXES).map(|number| client.sandbox(&format!("b{number}"))).collect();
    let processes = [host.daemon().to_string(), host.local_server("b1")];
    let figures = || {
        processes.each_ref().map(|pid| {
            let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
            (descriptors, process_figure(pid, "status", "RssAnon") / MIB)
        })
    };
    let soak = |rounds| {
        (0..rounds).for_each(|round| boxes.iter().for_each(|sandbox| work(&host, sandbox, round)));
        eventually("the threads of that work have ended", || {
            process_figure(&processes[0], "status", "Threads") == 1.0
        });
    };
    soak(2);
    let before = figures();
    soak(ROUNDS);
    let is_level = |(before, now): (&(usize, f64), (usize, f64))| now.0 <= before.0 && now.1 < before.1 + 0.5;
    eventually(&format!("all is as it was: {before:?}, and after the work {:?}", figures()), || {
        before.iter().zip(figures()).all(is_level)
    });
    println!("{before:?} became {:?}", figures());
}
