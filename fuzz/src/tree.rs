//! The receiver of a tree, on a real file system.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;

use boxlink_protocol::codec;
use boxlink_protocol::tree::record::{Meta, RAW, Record};
use boxlink_protocol::tree::{self, Destination, Origin, Reader, Sources, Wanted};
use bytes::Bytes;

pub fn seeds() -> Vec<Vec<u8>> {
    let meta = Meta { mode: 0o6755, ..Meta::default() };
    let before = [
        Record::Start { several: false, total: None },
        Record::Enter { name: "it".into(), meta: Some(meta) },
        Record::Symlink { name: "a".into(), meta, target: "../../outside".into() },
        Record::Enter { name: "b".into(), meta: None },
        Record::File { name: "c".into(), meta, linked: true },
        Record::Hole(9),
    ];
    let after = [
        Record::Done,
        Record::Leave,
        Record::HardLink { name: "d".into(), to: 0 },
        Record::Leave,
        Record::End,
    ];
    let encode =
        |records: &[Record]| records.iter().flat_map(|record| codec::encode(record).unwrap()).collect();
    vec![[encode(&before), (RAW | 2).to_be_bytes().into(), b"hi".to_vec(), encode(&after)].concat()]
}

/// Only the root that was asked for is written, not through the link in it, and nothing in it is setuid.
pub fn receive(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let (outside, inside) = (scratch.path().join("outside"), scratch.path().join("inside"));
    [&outside, &inside.join("it")].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    symlink(&outside, inside.join("it/e")).unwrap();
    let untouched = || (outside.metadata().unwrap().permissions(), fs::read_dir(&outside).unwrap().count());
    let before = untouched();

    let chunks: Vec<_> = input.chunks(13).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
    let wanted = Wanted::only(&Sources { paths: vec!["it".into()], ..Sources::default() });
    let destination = Destination { path: (&inside).into(), ..Destination::default() };
    let report = Reader::over(chunks.into_iter(), wanted, Arc::default())
        .and_then(|reader| tree::receive(reader, &destination, Origin::Box));

    assert_eq!(untouched(), before);
    assert_eq!([scratch.path(), &inside].map(|folder| fs::read_dir(folder).unwrap().count()), [2, 1]);
    for entry in walkdir::WalkDir::new(&inside).into_iter().flatten() {
        let mode = entry.path().symlink_metadata().map_or(0, |meta| meta.permissions().mode());
        assert_eq!(mode & 0o6000, 0);
    }
    report.is_ok_and(|report| report.is_complete())
}
