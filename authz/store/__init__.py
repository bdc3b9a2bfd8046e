"""Storage on SQLite or PostgreSQL. It locks, reads and writes, and decides nothing."""

from authz.store.store import Store, open_store
from authz.store.summaries import SummaryQuery, in_page_order
from authz.store.transaction import Transaction

__all__ = ["Store", "SummaryQuery", "Transaction", "in_page_order", "open_store"]
