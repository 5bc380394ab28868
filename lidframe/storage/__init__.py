"""Archives, atomic files and text."""
