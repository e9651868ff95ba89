"""The Firestore and Admin APIs, with no transport: check who is asking, then call down."""
