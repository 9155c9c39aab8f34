"""The supervisor behind `tritone serve`."""
