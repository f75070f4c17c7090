"""From items to vectors: a backbone, its features and a projection."""
