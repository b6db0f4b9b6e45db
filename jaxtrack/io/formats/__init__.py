"""Other tools' formats for tracks, a module for each."""
