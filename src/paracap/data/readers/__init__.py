"""Read a data set's texts, whatever their format, and find the photo that each is about.

A format's module makes a `Table`, and `formats` chooses the module. `columns` and `rows` make records of any table, and
`source` joins the files.
"""

from paracap.data.readers.source import read_source, require_data

__all__ = ["read_source", "require_data"]
