"""Reading and writing files: audio, tables and settings. Nothing here knows of datasets."""
