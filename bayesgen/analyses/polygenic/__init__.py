"""The analysis `polygenic`, and the options that `check` shares with it."""
