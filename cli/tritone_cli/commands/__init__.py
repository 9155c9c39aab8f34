"""A module for each command of `tritone`."""
