"""Source corpora: what a folder lists, which of its rows are rendered, and how loud they are."""
