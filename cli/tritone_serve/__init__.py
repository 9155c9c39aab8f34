"""The supervisor behind `tritone serve`. Start reading at `main.serve`."""
