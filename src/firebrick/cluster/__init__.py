"""Many servers as one database: membership, leases, forwarding, and a local cluster to try them on."""
