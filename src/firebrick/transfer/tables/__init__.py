"""One collection group as a table, for SQL and spreadsheets.

`columns` decides what the columns are and fills them. `writing` goes through the documents twice with it, and hands the
rows to `parquet` or `csv_writing`. `csv_reading` imports, and shares with the writer what `cells` says about text.
"""
