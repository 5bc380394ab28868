"""The styles, audio player and rendering that the reports, the audit page and the service's page share."""

from pathlib import Path

#: Files that a page may load unchanged: base.css and player.js.
STATIC_DIRECTORY = Path(__file__).with_name("static")
