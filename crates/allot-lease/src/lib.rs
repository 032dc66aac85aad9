//! Bucket arithmetic, the region's ledger and the edge's wallet.
