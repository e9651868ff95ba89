"""Text search. Tantivy splits, stems, matches and scores; `syntax` reads a search, and `queries` hands it over."""
