//! Reading the journal without cutting a transaction in two.

use crate::domain::{EntityKey, Position};
use crate::store::{Head, Journal, Load, Page, StoreError, Stored};

/// As [`Journal::read`], but a page that has a commit of a transaction has all its wanted ones.
pub(super) async fn read_whole(
    journal: &dyn Journal,
    after: Position,
    aggregates: &[String],
    limit: usize,
) -> Result<Page, StoreError> {
    let mut page = journal.read(after, aggregates, limit).await?;
    let Some(last) = page.commits.last() else { return Ok(page) };
    for stored in rest_of_transaction(journal, last).await? {
        page.through = page.through.max(stored.position);
        if aggregates.is_empty() || aggregates.iter().any(|it| it == stored.entity.aggregate()) {
            page.commits.push(stored);
        }
    }
    Ok(page)
}

/// The commits of the same transaction that follow `stored`.
pub(crate) async fn rest_of_transaction(
    journal: &dyn Journal,
    stored: &Stored,
) -> Result<Vec<Stored>, StoreError> {
    let id = stored.commit.id;
    let remaining = id.transaction().map_or(0, |part| part.remaining());
    let mut rest = read_next(journal, stored.position, remaining).await?;
    rest.retain(|next| next.commit.id.is_joined_to(id));
    Ok(rest)
}

/// The `count` commits above `after`, or fewer where the journal ends.
pub(super) async fn read_next(
    journal: &dyn Journal,
    mut after: Position,
    count: usize,
) -> Result<Vec<Stored>, StoreError> {
    let mut found = Vec::new();
    while found.len() < count {
        let page = journal.read(after, &[], count - found.len()).await?;
        if page.through <= after {
            break;
        }
        after = page.through;
        found.extend(page.commits);
    }
    Ok(found)
}

/// Whether some entity is no longer at its head.
pub(crate) async fn has_any_moved(
    journal: &dyn Journal,
    expected: &[(EntityKey, Head)],
) -> Result<bool, StoreError> {
    let head_only = |(entity, _): &(EntityKey, _)| Load::new(entity.clone(), Position::START, 0);
    let loads: Vec<_> = expected.iter().map(head_only).collect();
    let heads = journal.load(&loads).await.into_iter().map(|loaded| Ok(loaded?.head));
    let heads = heads.collect::<Result<Vec<_>, StoreError>>()?;
    Ok(!heads.iter().eq(expected.iter().map(|(_, head)| head)))
}

/// The commits of the transaction that has one at `position`, or none.
#[cfg(feature = "axum")]
pub(crate) async fn transaction_at(
    journal: &dyn Journal,
    position: Position,
) -> Result<Vec<Stored>, StoreError> {
    let found = read_next(journal, position.before(), 1).await?.pop();
    let Some(stored) = found.filter(|it| it.position == position) else { return Ok(Vec::new()) };
    let Some(part) = stored.commit.id.transaction() else { return Ok(Vec::new()) };
    // A journal is read only forwards and its positions are not dense, so the place just before
    // the first commit is found by bisection.
    let (mut low, mut high, mut first) = (0, position.get(), stored);
    while first.commit.id != part.id && low < high {
        let middle = low.midpoint(high);
        match read_next(journal, Position::new(middle), 1).await?.pop() {
            Some(next) if next.commit.id.is_joined_to(part.id) => (high, first) = (middle, next),
            _ => low = middle + 1,
        }
    }
    let rest = rest_of_transaction(journal, &first).await?;
    Ok([first].into_iter().chain(rest).collect())
}
