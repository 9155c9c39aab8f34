"""The tools of `tritone bench`. Each has a `run` that measures, prints, and returns its JSON."""
