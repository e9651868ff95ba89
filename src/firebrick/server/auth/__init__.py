"""From an Authorization header to a Caller: on trust in `dev`, and by signature in `serve`."""
