//! git's framing: four hexadecimal digits of length, themselves included, then the data.

/// The most that one line carries.
const MAX_DATA: usize = 65_516;

pub const FLUSH: &[u8] = b"0000";

#[derive(Debug, PartialEq, Eq)]
pub enum Line<'a> {
    Data(&'a [u8]),
    Flush,
    /// Separates the parts of a request in version 2.
    Delimiter,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Error {
    /// More bytes may complete it.
    Short,
    Malformed,
}

/// Takes one line off the front of `bytes`.
pub fn take<'a>(bytes: &mut &'a [u8]) -> Result<Line<'a>, Error> {
    let digits = bytes.first_chunk::<4>().ok_or(Error::Short)?;
    let length =
        digits.iter().try_fold(0, |sum, &digit| Some(sum * 16 + char::from(digit).to_digit(16)? as usize));
    let (line, rest) = match length.ok_or(Error::Malformed)? {
        0 => (Line::Flush, &bytes[4..]),
        1 => (Line::Delimiter, &bytes[4..]),
        length if (5..=MAX_DATA + 4).contains(&length) => {
            (Line::Data(bytes.get(4..length).ok_or(Error::Short)?), &bytes[length..])
        }
        _ => return Err(Error::Malformed),
    };
    *bytes = rest;
    Ok(line)
}

/// `data` as lines that each start with `band`.
pub fn encode(band: &[u8], data: &[u8]) -> Vec<u8> {
    let line =
        |piece: &[u8]| [format!("{:04x}", 4 + band.len() + piece.len()).as_bytes(), band, piece].concat();
    data.chunks(MAX_DATA - band.len()).flat_map(line).collect()
}

/// The refs in a server's first words, each as its name and its id.
pub fn advertised(mut bytes: &[u8]) -> Vec<(String, String)> {
    let mut refs = Vec::new();
    while let Ok(Line::Data(line)) = take(&mut bytes) {
        let line = String::from_utf8_lossy(line.split(|&byte| byte == 0).next().unwrap_or(line));
        refs.extend(line.trim_end().split_once(' ').map(|(id, name)| (name.into(), id.into())));
    }
    refs
}
