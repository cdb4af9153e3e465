"""Real services in namespaces of their own, for tests, examples and people. See docs/lab.md."""
