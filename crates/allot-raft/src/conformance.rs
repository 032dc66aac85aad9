//! openraft's conformance suite, for the tests of a [`Disk`].

use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};

use crate::replica::TypedReplica;
use crate::store::{Applier, Log, Store};
use crate::types::Types;
use crate::{Context, Disk, StateMachine};

/// Runs the suite on the store, over disks from `new_disk`, each of which must be empty.
///
/// # Panics
/// If the store does not conform.
pub async fn check(new_disk: impl Fn() -> Arc<dyn Disk> + Send + Sync) {
    Suite::test_all(Stores(new_disk)).await.expect("the store conforms");
}

struct Stores<F>(F);

impl<F: Fn() -> Arc<dyn Disk> + Send + Sync> StoreBuilder<Types, Log, Applier> for Stores<F> {
    async fn build(&self) -> Result<((), Log, Applier), StorageError<Types>> {
        let store = Store::open(self.0(), "conformance", 0, Sum::FORMAT).await.expect("an empty disk opens");
        Ok(((), store.log.clone(), Applier::new(store, Arc::new(TypedReplica::new(|| Sum(0))))))
    }
}

struct Sum(u64);

impl StateMachine for Sum {
    const FORMAT: u32 = 0;
    type Command = u64;
    type Reply = ();
    type Chunk = u64;

    fn apply(&mut self, number: u64, _: Context) {
        self.0 += number;
    }

    fn snapshot(&self) -> Box<dyn Iterator<Item = u64> + Send> {
        Box::new(std::iter::once(self.0))
    }

    fn restore(&mut self, sum: u64, _: Context) {
        self.0 = sum;
    }
}
