"""Users' files, in and out. Start at `nearkin.files.reading` and `nearkin.files.outputs`.

`formats` picks a reader (`delimited`, `json_lines`, `excel`, `parquet`), which yields blocks of
untyped cells. In text, `separators` finds the separator. In text or a sheet, `layout` finds the
header, and `data_rows` leaves out what `notes` and `totals` recognise as no data. `reading`
types the cells, with the reader of `nearkin.table` under the policy of `reader`.
"""
