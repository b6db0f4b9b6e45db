"""These tests drive real Chromium and real napari. They run only with JAXTRACK_GUI_TESTS=1; see docs/review.md."""

import os

collect_ignore_glob = [] if os.environ.get("JAXTRACK_GUI_TESTS") else ["test_*.py"]
