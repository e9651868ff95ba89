"""Ordered bytes on RocksDB, PostgreSQL or MongoDB. Nothing here knows of documents or versions."""
