"""Text normalisation: from written words to the words that are spoken."""
