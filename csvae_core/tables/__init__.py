"""Files, frames, cells and labels, before a schema gives them a meaning."""
