"""What tests share: servers to start, clients to reach them with, and the outside programs that some need."""
