"""One ASGI application on one port: gRPC, REST and WebChannel as thin translations onto the service's methods."""
