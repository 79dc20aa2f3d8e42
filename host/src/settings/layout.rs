//! Edits a TOML document without losing a comment.
//!
//! The parser files each comment under whatever follows it, so it would go when that is removed or replaced.

use toml_edit::{Array, Decor, Document, DocumentMut, Item, RawString, TableLike, Value};

/// `text` with `line` before its first entry, and before any comment that touches that entry.
pub fn below_header(text: &str, line: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let is_entry = |line: &&str| !line.trim().is_empty() && !line.trim().starts_with('#');
    let header = lines.iter().position(is_entry).map_or(lines.len(), |first| {
        lines[..first].iter().rposition(|line| line.trim().is_empty()).map_or(0, |blank| blank + 1)
    });
    let (above, below) = lines.split_at(header);
    let added: &[_] = if below.is_empty() { &[line] } else { &[line, ""] };
    [above, added, below].concat().join("\n") + "\n"
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

fn around(decor: &Decor) -> [&str; 2] {
    [raw(decor.prefix()), raw(decor.suffix())]
}

/// The comments in what stands between values.
fn comments(gap: &str) -> impl Iterator<Item = &str> {
    gap.lines().filter_map(|line| Some(&line[line.find('#')?..]))
}

/// What stands before each item of `array`, and lastly before its bracket, without the commas.
fn gaps(array: &Array) -> Vec<String> {
    let mut gaps = vec![String::new()];
    for [before, after] in array.iter().map(|item| around(item.decor())) {
        gaps.last_mut().into_iter().for_each(|gap| *gap += before);
        gaps.push(after.into());
    }
    gaps.last_mut().into_iter().for_each(|gap| *gap += raw(Some(array.trailing())));
    gaps
}

/// `items`, laid out as `old` is. An item that stays keeps its comments, and those of the others go last.
pub fn relist(old: &Array, items: &[String]) -> Array {
    let gaps = gaps(old);
    // A gap's first line is beside the item before it, and the rest is above the next.
    let (beside, above): (Vec<_>, Vec<_>) =
        gaps.iter().map(|gap| gap.split_at(gap.find('\n').unwrap_or(0))).unzip();
    if !gaps.iter().any(|gap| gap.contains('\n')) {
        return Array::from_iter(items);
    }
    let new_line =
        above[..old.len()].iter().find_map(|gap| Some(&gap[gap.rfind('\n')?..])).unwrap_or("\n    ");
    let mut unused: Vec<_> = old.iter().enumerate().collect();
    let (mut array, mut gap) = (Array::new(), beside[0].to_owned());
    for item in items {
        let found = unused.iter().position(|(_, value)| value.as_str().map(str::trim) == Some(item));
        let (value, before, after) = match found.map(|found| unused.remove(found)) {
            Some((index, value)) => (value.clone(), above[index], beside[index + 1]),
            None => (item.into(), new_line, ""),
        };
        gap += if gap.contains('#') && !before.contains('\n') { new_line } else { before };
        array.push_formatted(value.decorated(std::mem::replace(&mut gap, after.into()), ""));
    }
    for comment in unused.iter().flat_map(|&(index, _)| [above[index], beside[index + 1]]).flat_map(comments)
    {
        gap.extend([new_line, comment]);
    }
    let closing = above[old.len()];
    gap += if gap.contains('#') && !closing.contains('\n') { "\n" } else { closing };
    array.set_trailing(gap);
    array.set_trailing_comma(old.trailing_comma());
    array
}

/// Removes the value at `names`, and the tables that held nothing else and carry no comment.
pub fn remove(document: &mut DocumentMut, names: &[String]) {
    if let Some(shorter) = without_lines(&document.to_string(), names).and_then(|text| text.parse().ok()) {
        *document = shorter;
    }
    prune(document.as_table_mut(), names);
}

/// `text` with only the comments left of the value's lines. `None` if it shares an inline table with others.
fn without_lines(text: &str, names: &[String]) -> Option<String> {
    let document = Document::parse(text).ok()?;
    let path = names.iter().scan(document.as_item(), |item, name| {
        *item = item.get(name)?;
        Some(*item)
    });
    let values: Vec<_> = path.filter_map(Item::as_value).collect();
    if values.iter().any(|value| value.as_inline_table().is_some_and(|table| table.len() > 1)) {
        return None;
    }
    let span = values.first()?.span()?;
    let (above, rest) = (&text[..text[..span.start].rfind('\n').map_or(0, |end| end + 1)], &text[span.end..]);
    let (beside, below) = rest.split_once('\n').unwrap_or((rest, ""));
    let inside = text[span].parse::<Value>().ok()?.as_array().map(gaps).unwrap_or_default();
    let kept = inside.iter().map(String::as_str).chain([beside]).flat_map(comments);
    Some([above].into_iter().chain(kept.flat_map(|comment| [comment, "\n"])).chain([below]).collect())
}

fn prune(table: &mut dyn TableLike, names: &[String]) {
    let Some((name, below)) = names.split_first() else { return };
    let Some(item) = table.get_mut(name) else { return };
    let commented = item.as_table().is_some_and(|table| around(table.decor()).concat().contains('#'));
    let keep = item.as_table_like_mut().is_some_and(|inner| {
        prune(inner, below);
        commented || !inner.is_empty()
    });
    if !keep {
        table.remove(name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_every_comment_wherever_it_stands_and_whichever_items_stay() {
        let lists = [
            "[ #1\n  #2\n  'a', #3\n  'b', #4\n  #5\n]",
            "['a', #1\n 'b' #2\n]",
            "[ #1\n 'a' #2\n , #3\n 'b']",
            "['a', 'b', #1\n]",
            "[ #1\n]",
        ];
        for list in lists {
            let old: Value = list.parse().unwrap();
            for items in ["", "a", "b", "b a", "a b c", "c a a"] {
                let items: Vec<_> = items.split_whitespace().map(String::from).collect();
                let text = relist(old.as_array().unwrap(), &items).to_string();
                let new: Value = text.parse().expect(&text);
                assert!(
                    new.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).eq(&items),
                    "{text}"
                );
                assert_eq!(text.matches('#').count(), list.matches('#').count(), "{text}");
            }
        }
    }

    #[test]
    fn removing_a_value_leaves_its_comments_and_its_neighbours() {
        for (before, after) in [
            ("#1\na.b = 1 #2\n#3\na.c = 2\n", "#1\n#2\n#3\na.c = 2\n"),
            ("[a]\n#1\nb = [ #2\n'#', #3\n]\n", "#1\n#2\n#3\n"),
            ("[a] #1\nb = 1\n", "[a] #1\n"),
            ("#1\na = { b = 1 } #2\n", "#1\n#2\n"),
            ("#1\na = { b = 1, c = 2 } #2\n", "#1\na = { c = 2 } #2\n"),
        ] {
            let mut document = before.parse().unwrap();
            remove(&mut document, &["a".into(), "b".into()]);
            assert_eq!(document.to_string(), after);
        }
    }
}
