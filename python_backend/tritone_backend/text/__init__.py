"""From fragments of text to the tokens of whole words."""
