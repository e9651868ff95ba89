"""WebChannel, the protocol over which the Firebase JS SDK runs the Listen and Write streams in a browser."""
