"""Label and intensity images: opening them, measuring their regions, and writing tracked masks."""
