"""Models that need no download. They time as the published ones do, and sound like nothing."""
