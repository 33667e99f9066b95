//! Snapshots and tables of format 1 say nothing of their types.

use std::sync::Arc;

use evenfold::store::{
    Advance, Checkpoints, Fetched, Frozen, Rows, Store, StoreError, Swap, Table, TableId, TableSpec,
};
use evenfold::{EntityKey, async_trait};
use serde_json::json;

use super::forget_the_program;
use super::shelves::{Doubled, First, Revised, Wider, run};

/// A table's revision, indexes, sources and tags, as format 1 has them.
type Shape = (u32, Vec<String>, Vec<(String, u16, Vec<String>)>, Vec<String>);

/// The value at the front of `bytes`, and its length.
fn front<T: bincode::Decode<()>>(bytes: &[u8]) -> (T, usize) {
    bincode::decode_from_slice(bytes, bincode::config::standard()).unwrap()
}

/// Rows whose tables get only the description that format 1 has.
struct Unstamping(Arc<dyn Rows>);

#[async_trait]
impl Rows for Unstamping {
    async fn create(&self, spec: &TableSpec) -> Result<(), StoreError> {
        let mut spec = spec.clone();
        spec.description.truncate(front::<(Shape, u64)>(&spec.description).1);
        self.0.create(&spec).await
    }

    async fn tables(&self) -> Result<Vec<Table>, StoreError> {
        self.0.tables().await
    }

    async fn remove(&self, table: TableId) -> Result<(), StoreError> {
        self.0.remove(table).await
    }

    async fn get(&self, table: TableId, keys: &[Vec<u8>]) -> Result<Option<Fetched>, StoreError> {
        self.0.get(table, keys).await
    }

    async fn freeze(&self, table: TableId) -> Result<Option<Box<dyn Frozen>>, StoreError> {
        self.0.freeze(table).await
    }

    async fn commit(&self, table: TableId, advance: Advance) -> Result<Swap, StoreError> {
        self.0.commit(table, advance).await
    }

    async fn wait(&self, table: TableId, seen: &Checkpoints) {
        self.0.wait(table, seen).await;
    }

    async fn close(&self) {}
}

/// A store as the first release would have left it in format 1, with 7 on the shelf.
async fn of_format_1() -> Store {
    let store = Store::memory();
    let mut unstamping = store.clone();
    unstamping.rows = Arc::new(Unstamping(store.rows.clone()));
    run::<First>(unstamping, Some(7)).await;
    forget_the_program(&store).await;

    let shelf = EntityKey::new("shelf", "a");
    let snapshot = store.snapshots.load(&shelf).await.unwrap().unwrap();
    let ((revision, window, codec, length), header) = front::<(u32, u64, u32, u32)>(&snapshot[4..]);
    let origin = front::<(Option<(u64, u64)>, u64)>(&snapshot[4 + header..]).1;
    let old = (revision, window & u64::from(u32::MAX), codec, length);
    let mut body = bincode::encode_to_vec(old, bincode::config::standard()).unwrap();
    body.extend(&snapshot[4 + header + origin..]);
    let sealed = [&crc32fast::hash(&body).to_le_bytes()[..], &body].concat();
    store.snapshots.save(&shelf, sealed).await.unwrap();
    store
}

async fn newest_shape(store: &Store) -> Shape {
    front(&store.rows.tables().await.unwrap().pop().unwrap().spec.description).0
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_upgrade_alone_keeps_them_and_a_later_change_does_not() {
    let store = of_format_1().await;
    for _ in 0..2 {
        assert_eq!(run::<Doubled>(&store, None).await, json!({ "count": 7 }));
    }
    assert_eq!(run::<Revised>(&store, None).await, json!({ "count": 700 }));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_field_that_comes_with_the_upgrade_is_noticed_and_old_nodes_keep_out_of_its_rows() {
    let store = of_format_1().await;
    let old = newest_shape(&store).await;
    for _ in 0..2 {
        assert_eq!(run::<Wider>(&store, None).await, json!({ "count": 7, "last": 7 }));
    }
    assert_ne!(newest_shape(&store).await, old);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn old_nodes_of_the_same_program_can_share_a_new_table() {
    let store = Store::memory();
    run::<First>(&store, Some(7)).await;
    assert_eq!(newest_shape(&store).await, newest_shape(&of_format_1().await).await);
}
