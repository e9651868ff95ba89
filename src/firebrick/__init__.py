"""Firebrick: your own Cloud Firestore."""
