"""From files and frames to arrays of numbers and category codes, and back."""
