from .files import distinct, file_fingerprint, fingerprint, read_json, safe_file_names, write_json, write_text
from .images import load_image
from .las import las_text
from .tables import Table, read_table, write_table

__all__ = [
    "Table",
    "distinct",
    "file_fingerprint",
    "fingerprint",
    "las_text",
    "load_image",
    "read_json",
    "read_table",
    "safe_file_names",
    "write_json",
    "write_table",
    "write_text",
]
