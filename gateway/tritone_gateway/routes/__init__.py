"""The routes that belong to no dialect: health, voices and the web page."""
