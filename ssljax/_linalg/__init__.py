"""Private matrix code: the sparse product, SVD, neighbor search and sharding."""
