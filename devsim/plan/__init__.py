"""Plans: one row per output file. Every random choice is made here, and no audio is decoded."""
