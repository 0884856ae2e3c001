"""Model folders and Hub repositories: loading them, and the card and code saved in them."""
