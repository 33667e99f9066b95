//! An import gives back the exported bytes, however the file was saved, or names the bad line.

use std::collections::BTreeMap;

use evenfold::{Aggregate, Context, Decide, Decision, Event, Evolve, emit, limits};
use evenfold_tests::bank::Note;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Serialize, Deserialize)]
enum Odd {
    Plain { zebra: Vec<Inner>, apple: Option<String>, most: u64, least: i64, ratio: f64 },
    Narrow(f32),
    NotFinite(f64),
    ByNumber(BTreeMap<u8, bool>),
    Wide(u128),
}

#[derive(Clone, Serialize, Deserialize)]
struct Inner {
    y: (),
    x: f64,
}

/// An aggregate that stores any odd value under one codec.
macro_rules! boxes {
    ($($aggregate:ident $name:literal: $event:ident in $codec:tt,)+) => {$(
        #[derive(Clone, Serialize, Deserialize, Event)]
        #[event(codec = $codec)]
        struct $event(Odd);

        #[derive(Default, Clone, Serialize, Deserialize, Aggregate)]
        #[aggregate(name = $name, event = $event)]
        struct $aggregate;

        impl Evolve for $aggregate {
            fn evolve(&mut self, _: &$event) {}
        }

        impl Decide<Odd> for $aggregate {
            type Reply = ();

            fn decide(&self, odd: &Odd, _: &Context<Self>) -> Decision<Self> {
                Ok(emit($event(odd.clone())))
            }
        }
    )+};
}

boxes! {
    Packed "packed": InPack in message_pack,
    Written "written": InJson in json,
    Bare "bare": InBincode in bincode,
}

const TEXT: &str = "Zoë 🦀 \u{0}\u{1b}[2J\u{9b}\u{2028}\"\\";

async fn odd_store() -> Site {
    let site = Site::new(Engine::Sled);
    let builder = App::builder().aggregate::<Packed>().aggregate::<Written>().aggregate::<Bare>();
    let app = builder.timeout(LONG).open(site.location()).await.unwrap();
    let plain = Odd::Plain {
        zebra: [1.0, -0.0, 1e300].map(|x| Inner { y: (), x }).into(),
        apple: Some(TEXT.into()),
        most: u64::MAX,
        least: i64::MIN,
        ratio: 0.1 + 0.2,
    };
    for odd in [
        plain,
        Odd::Narrow(0.1),
        Odd::ByNumber([(9, true), (10, false)].into()),
        Odd::Wide(u128::MAX),
    ] {
        let packed = app.entity::<Packed>(TEXT).send(odd.clone());
        packed.correlation(TEXT).metadata("user", TEXT).metadata("agent", "").await.unwrap();
        app.entity::<Written>("w").send(odd.clone()).await.unwrap();
        app.entity::<Bare>("b").send(odd).await.unwrap();
    }
    let last = app.entity::<Packed>("p").send(Odd::NotFinite(f64::NAN)).once(TEXT).await.unwrap();
    app.bookmarks().set(TEXT, last.position).await.unwrap();
    app.shutdown().await;
    site
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn values_are_json_where_that_is_exact_and_come_back_byte_for_byte_however_the_file_is_saved()
{
    let site = odd_store().await;
    let (clean, original) = (export(&site), journal(&site).await);
    assert!(clean.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
    let records = objects(&clean);
    let values = records.iter().filter_map(|it| it.pointer("/commit/events/0/value"));
    let is_json: Vec<_> = values.map(|value| u8::from(value.get("json").is_some())).collect();
    // In MessagePack a `u128` has the form of a UUID.
    assert_eq!(is_json, [1, 1, 0, 0, 1, 0, 0, 1, 0, 1, 0, 0, 0]);
    assert_eq!(records[2]["commit"]["events"][0]["value"]["json"]["Plain"]["apple"], TEXT);

    // Written again from parsed values, it has all keys sorted, and its text unescaped.
    let sorted = lines(&records);
    assert!(
        clean.find("zebra") < clean.find("apple") && sorted.find("apple") < sorted.find("zebra")
    );
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", sorted.replace('\n', "\r\n")).encode_utf16().flat_map(order).collect()
    };
    let files: [(&str, Vec<u8>); 7] = [
        ("clean", clean.clone().into()),
        ("sorted keys", sorted.clone().into()),
        ("a byte-order mark and CRLF", format!("\u{feff}{}", clean.replace('\n', "\r\n")).into()),
        ("blank lines", format!("\n {}", clean.replace('\n', " \n\t\n")).into()),
        ("no last newline", clean.trim_end().into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
    ];
    for (how, file) in files {
        let copy = Site::new(Engine::Sled);
        import(&copy.text(), file).printed();
        assert_eq!(journal(&copy).await, original, "{how}");
    }

    let mangled = [
        sorted.replace("18446744073709551615", "18446744073709552000"),
        sorted.replace("\"x\":1.0", "\"x\":1"),
    ];
    for file in mangled {
        import("memory:", file).fails(3, "line 3: it has changed since it was exported");
    }
    import("memory:", sorted.replace('ë', "Ã«")).fails(3, "line 2: it has changed");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_edited_line_is_taken_once_its_check_is_removed() {
    let (site, copy) = (Site::new(Engine::Sled), Site::new(Engine::Sled));
    let app = open_bank(&site).await;
    deposit(&app, "ada").await;
    app.shutdown().await;
    let mut records = objects(&export(&site));
    records[1]["commit"]["events"][0]["value"]["json"]["amount"] = json!(7);
    import(&copy.text(), lines(&records)).fails(3, "remove the line's `check`");

    records[1].as_object_mut().unwrap().remove("check");
    import(&copy.text(), lines(&records)).printed();
    let app = open_bank(&copy).await;
    assert_eq!(app.entity::<Account>("ada").read(|it| it.balance).await.unwrap().value, 7);
    app.shutdown().await;
}

on_lasting_stores!(the_largest_commits_and_the_longest_runs_are_moved);

async fn the_largest_commits_and_the_longest_runs_are_moved(to: Site) {
    let from = Site::new(Engine::Sled);
    import(&from.text(), lines(&scripted(&["ada"; 1100]))).printed();
    let app = open_bank(&from).await;
    for sign in ["\u{1}", "a"] {
        app.entity::<Account>("ada").send(Note(sign.repeat(limits::EVENT - 16))).await.unwrap();
    }
    app.shutdown().await;
    import(&to.text(), export(&from)).printed();
    assert!(journal(&to).await == journal(&from).await);
}

#[test]
fn a_bad_line_is_named_and_nothing_is_made() {
    let records = scripted(&["ada", "bob", "ada"]);
    let good = lines(&records);
    let edit = |from: &str, to: &str| good.replacen(from, to, 1).into_bytes();
    let without = |line: usize| lines(&[&records[..line - 1], &records[line..]].concat()).into();
    let with = |line: usize, record: Value| {
        let records = [&records[..line - 1], &[record], &records[line - 1..]].concat();
        lines(&records).replace("\"marks\":1", "\"marks\":2").into_bytes()
    };
    let handler = |slices: [u16; 2], at| {
        let checkpoints = json!([{"slices": slices, "position": Position::new(at)}]);
        json!({"handler": {"name": "mail", "checkpoints": checkpoints}})
    };
    let discarded =
        json!({"handler": "mail", "key": "k", "position": Position::new(9), "index": 0});
    let huge = format!("{{\"amount\":\"{}\"}}", "x".repeat(limits::EVENT));
    let cases: Vec<(Vec<u8>, &str)> = vec![
        (vec![], "the input is empty"),
        (without(1), "line 1: the export's first line, its header, is missing"),
        (
            edit("\"format\":1", "\"format\":3,\"more\":1"),
            "line 1: it has format 3, which needs a newer Evenfold",
        ),
        (edit("\"format\":1", "\"format\":0"), "line 1: it has format 0, which no Evenfold"),
        (without(6), "line 5: the input is cut short"),
        (good[..good.len() - 9].into(), "line 6: it ends inside a record"),
        (format!("{:#}", records[0]).into(), "needs `jq -c`"),
        (good.replace('\n', "\r").into(), "line 1: more follows its record"),
        (good.encode_utf16().flat_map(u16::to_le_bytes).collect(), "line 1: it is not text"),
        (b"\x1f\x8b\x08".into(), "line 1: it is not text"),
        (vec![b' '; 17 << 20], "line 1: it is longer than 16 MiB"),
        (without(3), "line 4: account \"ada\" is at version 0"),
        (without(4), "line 5: the export had 3 commits, 3 events and 1 mark, but 2 commits"),
        (without(2), "line 5: the export had"),
        (with(4, records[2].clone()), "line 4: its position 0000000000000001 is not above"),
        (good.repeat(2).into(), "line 7: it comes after the export's `end`"),
        (with(4, records[0].clone()), "line 4: another export starts here"),
        (with(3, records[1].clone()), "line 3: \"bookmark/first\" is there twice"),
        (with(4, handler([0, 1023], 1)), "line 4: it must come before the first commit"),
        (with(2, handler([0, 65535], 1)), "line 2: its checkpoints must cover the slices"),
        (with(2, handler([0, 1023], 4)), "line 2: 0000000000000004 is beyond the journal's end"),
        (with(2, json!({"discarded": discarded})), "line 2: there is no commit at"),
        (with(2, json!({"mark": {"name": "import", "base64": ""}})), "is Evenfold's own"),
        (with(2, json!({"mark": {"name": "mine", "base64": ""}})), "start with \"app/\""),
        (with(2, json!([1])), "line 2, column 1: invalid type: sequence"),
        (edit("\"tags\"", "\"tgas\""), "unknown field `tgas`"),
        (
            edit("{\"commit\"", "{\"chek\":\"0\",\"commit\""),
            "line 3, column 7: unknown field `chek`",
        ),
        (edit("\"version\":1", "\"version\":\"1\""), "invalid type: string \"1\""),
        (edit("2026-01-31T09:00:00Z", "31/01/2026"), "a time is not valid"),
        (edit("\"0000000000000001\"", "1"), "line 2, column 40: invalid type: integer"),
        (edit("\"ada\"", "\"\""), "line 3: an entity's id is not valid: it is empty"),
        (edit("\"account\"", "\"a b\""), "line 3: an aggregate's name is not valid"),
        (edit("{\"amount\":1}", &huge), "line 3: an event is too large"),
        (edit("{\"amount\":1}", "{\"a\":1,\"a\":2}"), "the key \"a\" is there twice"),
        (edit("{\"amount\":1}", "{\"a\":1},\"order\":[1]"), "`order` does not fit"),
        (edit("{\"amount\":1}", &format!("{}{}", "[".repeat(110), "]".repeat(110))), "nesting"),
        (edit("MessagePack", "Bincode"), "a value in bincode needs `base64`"),
    ];
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("new");
    for (input, saying) in cases {
        let ran = import(folder.to_str().unwrap(), input);
        ran.fails(3, saying);
        assert!(ran.err.len() < 600 && !folder.exists(), "{saying}");
    }
    import(folder.to_str().unwrap(), good).printed();
}

#[test]
fn an_export_of_format_2_is_read_and_format_1_is_written() {
    let site = Site::new(Engine::Sled);
    let mut records = scripted(&["ada"]);
    records[0] = json!({"evenfold": {"format": 2}});
    import(&site.text(), lines(&records)).printed();
    let exported = objects(&export(&site));
    assert_eq!(exported[0], json!({"evenfold": {"format": 1}}));
    assert_eq!(exported.last(), records.last());
}
