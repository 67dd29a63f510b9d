"""Users' CSV, Excel and Parquet files, in and out.

Start at `nearkin.files.reading` and `nearkin.files.outputs`. Nothing is imported here, so that
the command line can declare its options without waiting for Polars.
"""
