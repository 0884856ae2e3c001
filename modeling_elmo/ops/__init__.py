"""Everything that exists for speed. The model gives the same results without this folder."""
