//! Runs every target on its seeds, and on the same mutations of them each time.

use boxlink_fuzz::TARGETS;
use fastrand::Rng;

const MUTATIONS: usize = 3000;

fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.u8(1..4) {
        let at = random.usize(..input.len());
        let span = at..input.len().min(at + random.usize(1..16));
        match random.u8(..6) {
            0 => input[at] ^= 1 << random.u8(..8),
            1 => input[at] = random.u8(..),
            2 => input[at] = input[random.usize(..input.len())],
            3 => input[span].fill([0, 0xff, b'.', b'/'][random.usize(..4)]),
            4 if span.len() < input.len() => drop(input.drain(span)),
            _ => drop(input.splice(at..at, input[span].to_vec())),
        }
    }
}

#[test]
fn every_parser_takes_its_seeds_and_withstands_their_mutations() {
    for target in TARGETS {
        let (seeds, mut random) = ((target.seeds)(), Rng::with_seed(1));
        seeds
            .iter()
            .for_each(|seed| assert!((target.run)(seed), "{} refuses {}", target.name, seed.escape_ascii()));
        let accepted = seeds.iter().cycle().take(MUTATIONS).filter(|&seed| {
            let mut input = seed.clone();
            mutate(&mut input, &mut random);
            let outcome = std::panic::catch_unwind(|| (target.run)(&input));
            outcome.unwrap_or_else(|_| panic!("{} fails on {}", target.name, input.escape_ascii()))
        });
        let accepted = accepted.count();
        assert!(0 < accepted && accepted < MUTATIONS, "{}: the mutations try only one outcome", target.name);
    }
}
