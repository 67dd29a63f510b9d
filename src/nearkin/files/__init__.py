"""Users' files, in and out. Start at `nearkin.files.reading` and `nearkin.files.outputs`.

`formats` picks a reader (`delimited`, `json_lines`, `excel`, `parquet`), which yields blocks of
untyped cells. `layout` says which rows of text or a sheet are data, and `reader` types them.
"""
