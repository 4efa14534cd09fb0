"""The run folder, the typed records in it, and the results that commands save there."""
