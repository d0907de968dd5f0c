"""Tables as spreadsheets save them and people type them, and the tables that we write."""

from lungreg.io.tables.cells import column_key, is_error
from lungreg.io.tables.records import Record, read_table
from lungreg.io.tables.write import table_text, write_table

__all__ = ["Record", "column_key", "is_error", "read_table", "table_text", "write_table"]
