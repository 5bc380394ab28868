"""What plugins build on: base classes, options, the registry, and fusion."""
