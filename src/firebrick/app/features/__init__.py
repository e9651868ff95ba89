"""Each module here has an `install(node)`, which every node calls before it starts. They are found by listing."""
