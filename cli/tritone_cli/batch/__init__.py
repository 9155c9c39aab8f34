"""`tritone say --batch`: many texts from one file, each spoken into a file of its own."""
