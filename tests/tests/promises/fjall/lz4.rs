//! A format 1 store as it was written in a host that had turned on `fjall/lz4`.

use std::fs;

use evenfold::store::{Location, Swap};
use evenfold::{EntityKey, Position};

use crate::formats::folder::restore;

const DUMP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/formats/1-lz4/fjall.txt");

#[tokio::test]
async fn a_store_with_compressed_journal_entries_opens_whole_and_takes_more() {
    let folder = restore(&fs::read_to_string(DUMP).unwrap());
    let (account, large) = (EntityKey::new("account", "ada"), vec![7; 16_000]);
    for (kept, new) in [("app/large", "app/second"), ("app/second", "app/third")] {
        let store = Location::from(folder.path()).open().await.unwrap();
        assert_eq!(store.journal.history(&account, Position::START).await.unwrap().len(), 301);
        assert!(store.marks.get(kept).await.unwrap().as_ref() == Some(&large), "{kept} is lost");
        assert_eq!(store.marks.swap(new, None, Some(&large)).await, Ok(Swap::Done));
        store.close().await;
    }
}
