"""A throwaway PostgreSQL or MongoDB cluster on one machine, for trying Firebrick and for its own tests."""
