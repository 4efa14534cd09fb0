"""Measurements, each written once against the engine. They compute; commands save, and reports print."""
