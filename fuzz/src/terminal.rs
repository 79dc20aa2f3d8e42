//! What a box prints to the user's terminal, and what that terminal sends.

use boxlink::Size;
use boxlink_terminal::Screen;
use boxlink_terminal::keys::Reader;

use crate::owned;

pub fn output_seeds() -> Vec<Vec<u8>> {
    owned(&[
        "a界e\u{301}\r\n\x1b[1;38;2;1;2;3m\x1b[2;4r\x1b[?6h\x1b7\x1b[?1049h\x1b[9;9Hxy\x1b8\x1b[3b\x1b[2@\x1b[L\x1bM\x1b(0q\t",
        "\x1b]8;;https://a.test\x1b\\link\x1b]0;title\x07\x1b[>5u\x1b[<u\x1b[?1002h\x1b[4h界界界界界\x1b[P",
    ])
}

pub fn key_seeds() -> Vec<Vec<u8>> {
    owned(&["\x1b[92;5u\x1b[200~y\x1b[201~\x1b[Myyy\x1bP1$r\x1b\\\x1bOA"])
}

/// What is let through is let through again unchanged, and whatever it left, the host's own page can be read.
pub fn screen(input: &[u8]) -> bool {
    let size = Size { rows: 5, columns: 9 };
    let (mut program, mut terminal) = (Screen::new(size, 10), Screen::new(size, 10));
    let passed = program.feed(input).to_owned();
    assert_eq!(terminal.feed(passed.as_bytes()), passed);
    terminal.feed(format!("{}page", program.suspend()).as_bytes());
    assert_eq!(terminal.text().trim_end(), "page");
    program.resize(Size { rows: 3, columns: 4 });
    drop((program.cover_top_row("x"), program.uncover_top_row(), program.snapshot(true), program.resume()));
    drop(program.leave());
    passed.as_bytes() == input
}

/// No byte is lost or changed on its way to the box.
pub fn keys(input: &[u8]) -> bool {
    let mut reader = Reader::default();
    let pieces: Vec<_> = reader.read(input).into_iter().chain(reader.flush()).collect();
    assert_eq!(pieces.iter().flat_map(|piece| piece.bytes.clone()).collect::<Vec<_>>(), input);
    pieces.first().is_some_and(|piece| piece.key.is_some())
}
